//! Keeps clients to the folders that the operator allows.
//!
//! Table functions hide their inputs from any check of a plan, so the check sits in the object stores,
//! through which all files are read and written. The files of tables that the operator declared pass it for
//! reading. `guard` sees to it that clients reach those through the tables only.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, config_err};
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt, future};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult,
};
use tonic::Status;
use url::{Position, Url};

use super::metadata::schemas;
use super::wire::external;

/// The allowed folders.
#[derive(Debug, Clone)]
pub(super) struct Folders {
    /// With their symbolic links resolved.
    local: Arc<[PathBuf]>,
    remote: Arc<[ListingTableUrl]>,
}

impl Folders {
    /// Each is a path, or a URL such as `s3://lake/open/`.
    pub fn new(folders: &[PathBuf]) -> Result<Self> {
        let (mut local, mut remote) = (vec![], vec![]);
        for folder in folders {
            if let Some(url) = folder.to_str().filter(|text| text.contains("://")) {
                let url = ListingTableUrl::parse(url)?;
                if origin(url.get_url()).is_none() {
                    return config_err!("{url} is a local folder. Allow it by its path");
                }
                remote.push(url);
                continue;
            }
            local.push(match folder.canonicalize() {
                Ok(resolved) if resolved.is_dir() => resolved,
                Ok(_) => return config_err!("{} is to be allowed, but is not a folder", folder.display()),
                Err(error) => return config_err!("cannot allow the folder {}: {error}", folder.display()),
            });
        }
        Ok(Self { local: local.into(), remote: remote.into() })
    }

    /// Refuses a path, pattern or URL that a client wrote, unless it lies in an allowed folder.
    pub fn check(&self, location: &str) -> Result<()> {
        match ListingTableUrl::parse(location) {
            Ok(url) if self.contain(url.get_url(), url.prefix()) => Ok(()),
            // The rest of a URL may hold a password or a signature.
            Ok(url) if url.scheme() != "file" => Err(external(outside(name(url.get_url(), url.prefix())))),
            _ => Err(external(outside(location))),
        }
    }

    fn contain(&self, store: &Url, path: &Path) -> bool {
        let Some(store) = origin(store) else { return self.contain_local(path) };
        let holds = |folder: &ListingTableUrl| {
            origin(folder.get_url()) == Some(store) && path.prefix_matches(folder.prefix())
        };
        self.remote.iter().any(holds)
    }

    /// Goes by where the path leads. Of a path that is yet to be created, the part that exists decides.
    fn contain_local(&self, path: &Path) -> bool {
        let Ok(path) = LocalFileSystem::new().path_to_filesystem(path) else { return false };
        let existing = path.ancestors().find(|part| part.symlink_metadata().is_ok());
        let resolved = existing.and_then(|existing| existing.canonicalize().ok());
        resolved.is_some_and(|resolved| self.local.iter().any(|folder| resolved.starts_with(folder)))
    }
}

/// The scheme and the authority of a store, or `None` for local files. A scheme may end in `+` and a pattern,
/// which only narrows listings.
fn origin(url: &Url) -> Option<(&str, &str)> {
    let scheme = url.scheme().split('+').next().filter(|scheme| *scheme != "file")?;
    Some((scheme, url.authority()))
}

fn name(store: &Url, path: &Path) -> String {
    let host = &store[Position::BeforeHost..Position::AfterPort];
    origin(store).map_or_else(|| format!("/{path}"), |(scheme, _)| format!("{scheme}://{host}/{path}"))
}

fn outside(location: impl fmt::Display) -> Status {
    Status::permission_denied(format!(
        "{location} is outside the folders that this server allows. Its operator can allow one with \
         --allow-dir, or declare a table in --init"
    ))
}

/// Puts the check in front of the context's object stores. The context itself is changed, because it is
/// what opens the file in `FROM 'file'`, whichever copy of its state asks.
pub(super) async fn confine(ctx: &SessionContext, folders: Folders) -> Result<()> {
    let mut declared = vec![];
    for (_, _, schema) in schemas(&ctx.state()) {
        for name in schema.table_names() {
            if let Some(table) = schema.table(&name).await? {
                add_locations(table.as_ref(), &mut declared)?;
            }
        }
    }
    let state = ctx.state_ref();
    let mut state = state.write();
    let skip_subfolders = state.config_options().execution.listing_table_ignore_subdirectory;
    #[cfg(feature = "files")]
    let opens_any_url = state.config().get_extension::<crate::files::OpensAnyUrl>().is_some();
    #[cfg(not(feature = "files"))]
    let opens_any_url = false;
    let registry = ConfinedRegistry {
        inner: Arc::clone(&state.runtime_env().object_store_registry),
        access: Arc::new(Access { folders, declared, skip_subfolders, opens_any_url }),
    };
    let runtime =
        RuntimeEnv { object_store_registry: Arc::new(registry), ..RuntimeEnv::clone(state.runtime_env()) };
    *state = SessionStateBuilder::from(state.clone()).with_runtime_env(Arc::new(runtime)).build();
    Ok(())
}

/// Adds the files behind a table or a view.
fn add_locations(table: &dyn TableProvider, locations: &mut Vec<ListingTableUrl>) -> Result<()> {
    if let Some(table) = table.downcast_ref::<ListingTable>() {
        locations.extend(table.table_paths().iter().cloned());
    }
    if let Some(view) = table.get_logical_plan() {
        view.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node
                && let Ok(table) = source_as_provider(&scan.source)
            {
                add_locations(table.as_ref(), locations)?;
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    Ok(())
}

#[derive(Debug)]
struct Access {
    folders: Folders,
    declared: Vec<ListingTableUrl>,
    skip_subfolders: bool,
    /// If not, each remote store is one that the host registered for its own tables, whose files cannot be known
    /// here. All of such a store can be read, though clients can name only its allowed folders.
    opens_any_url: bool,
}

#[derive(Debug)]
struct ConfinedRegistry {
    inner: Arc<dyn ObjectStoreRegistry>,
    access: Arc<Access>,
}

impl ObjectStoreRegistry for ConfinedRegistry {
    fn register_store(&self, url: &Url, store: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        self.inner.register_store(url, store)
    }

    fn deregister_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        self.inner.deregister_store(url)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        let (inner, access) = (self.inner.get_store(url)?, Arc::clone(&self.access));
        Ok(Arc::new(ConfinedStore { inner, access, url: url.clone() }))
    }
}

#[derive(Debug, Clone)]
struct ConfinedStore {
    inner: Arc<dyn ObjectStore>,
    access: Arc<Access>,
    url: Url,
}

type StoreResult<T> = object_store::Result<T>;

impl ConfinedStore {
    /// The locations of the operator's tables in this store.
    fn declared(&self) -> impl Iterator<Item = &ListingTableUrl> {
        let is_here =
            |url: &Url| url.scheme() == self.url.scheme() && url.authority() == self.url.authority();
        self.access.declared.iter().filter(move |location| is_here(location.get_url()))
    }

    fn check_write(&self, path: &Path) -> StoreResult<()> {
        if self.access.folders.contain(&self.url, path) {
            return Ok(());
        }
        let source = Box::new(outside(name(&self.url, path)));
        Err(object_store::Error::PermissionDenied { path: path.to_string(), source })
    }

    fn check_read(&self, path: &Path) -> StoreResult<()> {
        let declared = self.declared().any(|url| url.contains(path, self.access.skip_subfolders));
        let is_hosts = origin(&self.url).is_some() && !self.access.opens_any_url;
        if declared || is_hosts { Ok(()) } else { self.check_write(path) }
    }

    fn check_list(&self, prefix: Option<&Path>) -> StoreResult<()> {
        let prefix = prefix.cloned().unwrap_or_default();
        let declared = self.declared().any(|url| prefix.prefix_matches(url.prefix()));
        if declared { Ok(()) } else { self.check_read(&prefix) }
    }
}

impl fmt::Display for ConfinedStore {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Confined({})", self.inner)
    }
}

#[async_trait]
impl ObjectStore for ConfinedStore {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> StoreResult<PutResult> {
        self.check_write(path)?;
        self.inner.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> StoreResult<Box<dyn MultipartUpload>> {
        self.check_write(path)?;
        self.inner.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> StoreResult<GetResult> {
        self.check_read(path)?;
        self.inner.get_opts(path, options).await
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> StoreResult<Vec<Bytes>> {
        self.check_read(path)?;
        self.inner.get_ranges(path, ranges).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, StoreResult<Path>>,
    ) -> BoxStream<'static, StoreResult<Path>> {
        let store = self.clone();
        let checked = paths.and_then(move |path| future::ready(store.check_write(&path).map(|()| path)));
        self.inner.delete_stream(checked.boxed())
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, StoreResult<ObjectMeta>> {
        match self.check_list(prefix) {
            Ok(()) => self.inner.list(prefix),
            Err(error) => stream::iter([Err(error)]).boxed(),
        }
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> StoreResult<ListResult> {
        self.check_list(prefix)?;
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> StoreResult<()> {
        self.check_read(from)?;
        self.check_write(to)?;
        self.inner.copy_opts(from, to, options).await
    }
}
