//! The object store behind a URL.
//!
//! DataFusion matches a glob against one name only. A pattern that spans folders therefore travels in the
//! URL's scheme, as `s3+<pattern in hex>://bucket`, and names a view of the store that lists only what matches.
//! Unlike a list of files, that stays right as files arrive, and executors need nothing but the URL.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::common::{DataFusionError, Result, plan_datafusion_err, plan_err};
use datafusion::execution::object_store::{DefaultObjectStoreRegistry, ObjectStoreRegistry};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future};
use glob::{MatchOptions, Pattern};
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::http::HttpBuilder;
use object_store::path::Path;
use object_store::{
    ClientOptions, CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult,
};
use parking_lot::Mutex;
use url::{Position, Url};

type StoreResult<T> = object_store::Result<T>;

/// Marks a session in which naming a URL is enough to reach it.
#[cfg(feature = "flight")]
pub(crate) struct OpensAnyUrl;

/// The same place as `url`, in a view of its store that lists only the paths which match `pattern`.
pub(super) fn with_pattern(url: &Url, pattern: &str) -> Result<Url> {
    parse(&format!("{}+{}{}", url.scheme(), hex::encode(pattern), &url[Position::AfterScheme..]))
}

fn parse(url: &str) -> Result<Url> {
    Url::parse(url).map_err(|error| DataFusionError::External(error.into()))
}

/// A statement's text goes into cubes, plans and errors, so it must hold no secret. Azure's user is a container.
pub(super) fn check_no_credentials(url: &Url) -> Result<()> {
    let has_user = !url.username().is_empty() && !url.scheme().starts_with("abfs");
    if has_user || url.password().is_some() || url.query().is_some() {
        return plan_err!(
            "a URL cannot have a user, a password or a query after ?, which would show in plans and cubes. Give \
             credentials in environment variables, such as AWS_ACCESS_KEY_ID"
        );
    }
    Ok(())
}

#[derive(Debug, Default)]
pub(super) struct Stores {
    /// The local files, and whatever a host has registered.
    registered: DefaultObjectStoreRegistry,
    /// DataFusion's registry would take two containers of one Azure account for the same store.
    opened: Mutex<HashMap<Url, Arc<dyn ObjectStore>>>,
}

impl ObjectStoreRegistry for Stores {
    fn register_store(&self, url: &Url, store: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        self.registered.register_store(url, store)
    }

    fn deregister_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        self.registered.deregister_store(url)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        if let Some((scheme, pattern)) = url.scheme().split_once('+') {
            let pattern =
                hex::decode(pattern).ok().and_then(|text| Pattern::new(str::from_utf8(&text).ok()?).ok());
            let pattern = Some(pattern.ok_or_else(|| unknown_scheme(url))?);
            let inner = self.get_store(&parse(&format!("{scheme}{}", &url[Position::AfterScheme..]))?)?;
            return Ok(Arc::new(Screened { inner, pattern }));
        }
        check_no_credentials(url)?;
        if let Ok(store) = self.registered.get_store(url) {
            return Ok(store);
        }
        let (root, mut opened) = (parse(&url[..Position::BeforePath])?, self.opened.lock());
        if let Some(store) = opened.get(&root) {
            return Ok(Arc::clone(store));
        }
        let store: Arc<dyn ObjectStore> = Arc::new(Screened { inner: open(&root)?, pattern: None });
        opened.insert(root, Arc::clone(&store));
        Ok(store)
    }
}

fn open(root: &Url) -> Result<Arc<dyn ObjectStore>> {
    let url = root.as_str();
    Ok(match root.scheme() {
        "s3" | "s3a" => Arc::new(AmazonS3Builder::from_env().with_url(url).build()?),
        "gs" => Arc::new(GoogleCloudStorageBuilder::from_env().with_url(url).build()?),
        "az" | "azure" | "abfs" | "abfss" => {
            Arc::new(MicrosoftAzureBuilder::from_env().with_url(url).build()?)
        }
        scheme @ ("http" | "https") => {
            let options = ClientOptions::new().with_allow_http(scheme == "http");
            Arc::new(HttpBuilder::new().with_url(url).with_client_options(options).build()?)
        }
        _ => return Err(unknown_scheme(root)),
    })
}

fn unknown_scheme(url: &Url) -> DataFusionError {
    plan_datafusion_err!(
        "{}:// is not a kind of storage that can be opened. Use s3://, gs://, az://, abfss://, https:// or a path",
        url.scheme()
    )
}

/// A store that lists only the paths which match a pattern, and keeps credentials out of its errors.
#[derive(Debug)]
struct Screened {
    inner: Arc<dyn ObjectStore>,
    pattern: Option<Pattern>,
}

/// After its code, a service's refusal may quote the request, with its key and token.
fn redact(mut error: Error) -> Error {
    if let Error::Generic { source, .. }
    | Error::PermissionDenied { source, .. }
    | Error::Unauthenticated { source, .. } = &mut error
        && let Some((start, _)) = source.to_string().split_once("</Code>")
        && let Some((request, code)) = start.split_once('<').zip(start.rsplit_once('>'))
    {
        *source = format!("{}{}", request.0, code.1).into();
    }
    error
}

impl fmt::Display for Screened {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.inner.fmt(f)
    }
}

#[async_trait]
impl ObjectStore for Screened {
    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, StoreResult<ObjectMeta>> {
        let pattern = self.pattern.clone();
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let matches = move |file: &ObjectMeta| {
            future::ready(
                pattern.as_ref().is_none_or(|glob| glob.matches_with(file.location.as_ref(), options)),
            )
        };
        self.inner.list(prefix).map_err(redact).try_filter(matches).boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> StoreResult<ListResult> {
        self.inner.list_with_delimiter(prefix).await.map_err(redact)
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> StoreResult<GetResult> {
        self.inner.get_opts(path, options).await.map_err(redact)
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> StoreResult<Vec<Bytes>> {
        self.inner.get_ranges(path, ranges).await.map_err(redact)
    }

    async fn put_opts(&self, path: &Path, bytes: PutPayload, options: PutOptions) -> StoreResult<PutResult> {
        self.inner.put_opts(path, bytes, options).await.map_err(redact)
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> StoreResult<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(path, options).await.map_err(redact)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> StoreResult<()> {
        self.inner.copy_opts(from, to, options).await.map_err(redact)
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, StoreResult<Path>>,
    ) -> BoxStream<'static, StoreResult<Path>> {
        self.inner.delete_stream(paths).map_err(redact).boxed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_keeps_its_code_and_loses_the_key() {
        let body = "403 Forbidden: <?xml?><Error><Code>InvalidAccessKeyId</Code><AWSAccessKeyId>AKIA1</AWSAccessKeyId>";
        let error = redact(Error::Generic { store: "S3", source: body.into() });
        assert_eq!(error.to_string(), "Generic S3 error: 403 Forbidden: InvalidAccessKeyId");
    }
}
