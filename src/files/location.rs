//! From a path, a URL or a pattern to the files that it names.

use std::path::{self, Path};
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use futures::TryStreamExt;
use glob::Pattern;
use object_store::ObjectMeta;
use object_store::prefix::PrefixStore;
use url::Url;

use super::stores::{check_no_credentials, with_pattern};
use crate::catalog::Store;

/// Opens a store of cubes in a local folder, or under a URL such as `s3://lake/cubes`.
pub async fn open_store(location: &Path, runtime: &RuntimeEnv) -> Result<Store> {
    let Some(text) = location.to_str().filter(|text| text.contains(":/") && !location.is_absolute()) else {
        return Store::in_folder(location).await;
    };
    let url = ListingTableUrl::parse(text)?;
    check_no_credentials(url.get_url())?;
    if url.scheme() == "file"
        && let Ok(folder) = url.get_url().to_file_path()
    {
        return Store::in_folder(folder).await;
    }
    let objects = PrefixStore::new(runtime.object_store(&url)?, url.prefix().clone());
    Store::open(Arc::new(objects))
        .await
        .map_err(|error| error.context(format!("cannot use {text} as a store")))
}

/// A location, and its files in the order of their paths.
pub(super) struct Listing {
    pub url: ListingTableUrl,
    pub files: Vec<ObjectMeta>,
}

impl Listing {
    pub async fn of(location: &str, session: &dyn Session) -> Result<Self> {
        let mut url = parse(location)?;
        let store = session.runtime_env().object_store(&url)?;
        let mut files: Vec<_> = url.list_all_files(session, store.as_ref(), "").await?.try_collect().await?;
        files.sort_by(|a, b| a.location.cmp(&b.location));
        // Only its files show that a URL without a final slash is a folder.
        if !url.is_collection() && files.first().is_some_and(|file| file.location != *url.prefix()) {
            url = ListingTableUrl::parse(format!("{}/", url.as_str()))?;
        }
        Ok(Self { url, files })
    }

    /// Narrows a folder to the files with an extension, which leaves out the likes of `_SUCCESS`.
    pub fn with_extension(mut self, extension: &str, session: &dyn Session) -> Result<Self> {
        if self.url.is_collection() && self.url.get_glob().is_none() {
            let is_in_capitals =
                |file: &ObjectMeta| file.location.as_ref().ends_with(&extension.to_uppercase());
            let any_case = |c: char| format!("[{c}{}]", c.to_ascii_uppercase());
            let extension = match self.files.iter().any(is_in_capitals) {
                true => extension.chars().map(any_case).collect(),
                false => extension.to_string(),
            };
            self.url = self.url.with_glob(&format!("*.{extension}"))?;
            let skips_subfolders = session.config_options().execution.listing_table_ignore_subdirectory;
            self.files.retain(|file| self.url.contains(&file.location, skips_subfolders));
        }
        Ok(self)
    }

    /// For each file, the names of the `name=value` folders that start its path.
    pub fn partition_names(&self) -> impl Iterator<Item = (&ObjectMeta, Vec<&str>)> {
        self.files.iter().map(|file| {
            let mut folders: Vec<_> = self.url.strip_prefix(&file.location).into_iter().flatten().collect();
            folders.pop();
            (file, folders.into_iter().map_while(|folder| Some(folder.split_once('=')?.0)).collect())
        })
    }
}

fn parse(location: &str) -> Result<ListingTableUrl> {
    // The name of a file that exists is no pattern, whatever signs it has.
    if Path::new(location).is_file()
        && location.contains(WILDCARDS)
        && let Ok(url) = Url::from_file_path(path::absolute(location)?)
    {
        return ListingTableUrl::try_new(url, None);
    }
    let parsed = ListingTableUrl::parse(location)?;
    check_no_credentials(parsed.get_url())?;
    let (mut folder, path) = (parsed.get_url().clone(), parsed.prefix().parts().collect::<Vec<_>>());
    let wild = path.iter().position(|part| part.as_ref().contains(WILDCARDS));
    let glob = match (parsed.get_glob(), wild) {
        (Some(glob), _) => glob.to_string(),
        (None, Some(wild)) if parsed.scheme() != "file" => {
            let kept: String = folder.path().split_inclusive('/').take(wild + 1).collect();
            folder.set_path(&kept);
            itertools::join(path[wild..].iter().map(AsRef::as_ref), "/")
        }
        _ => return Ok(parsed),
    };
    let invalid = |error| plan_datafusion_err!("{location} is not a valid pattern: {error}");
    if !glob.contains('/') {
        return ListingTableUrl::try_new(folder, Some(Pattern::new(&glob).map_err(invalid)?));
    }
    let prefix = ListingTableUrl::try_new(folder.clone(), None)?.prefix().to_string();
    let any_file = if glob.ends_with('/') { "[!._]*" } else { "" };
    let pattern = format!("{}/{glob}{any_file}", Pattern::escape(&prefix));
    let pattern = Pattern::new(pattern.trim_start_matches('/')).map_err(invalid)?;
    // Without a glob, DataFusion would pass over subfolders.
    ListingTableUrl::try_new(with_pattern(&folder, pattern.as_str())?, None)?.with_glob("*")
}

const WILDCARDS: [char; 3] = ['*', '?', '['];
