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
use url::Url;

use super::metadata::schemas;
use super::wire::external;

/// The allowed folders, with their symbolic links resolved.
#[derive(Debug, Clone)]
pub(super) struct Folders(Arc<[PathBuf]>);

impl Folders {
    pub fn new(folders: &[PathBuf]) -> Result<Self> {
        let resolve = |folder: &PathBuf| match folder.canonicalize() {
            Ok(resolved) if resolved.is_dir() => Ok(resolved),
            Ok(_) => config_err!("{} is to be allowed, but is not a folder", folder.display()),
            Err(error) => config_err!("cannot allow the folder {}: {error}", folder.display()),
        };
        folders.iter().map(resolve).collect::<Result<_>>().map(Self)
    }

    /// Refuses a path, pattern or URL that a client wrote, unless it lies in an allowed folder.
    pub fn check(&self, location: &str) -> Result<()> {
        match ListingTableUrl::parse(location) {
            Ok(url) if url.scheme() == "file" && self.contain(url.prefix()) => Ok(()),
            _ => Err(external(outside(location))),
        }
    }

    /// Goes by where the path leads. Of a path that is yet to be created, the part that exists decides.
    fn contain(&self, path: &Path) -> bool {
        let Ok(path) = LocalFileSystem::new().path_to_filesystem(path) else { return false };
        let existing = path.ancestors().find(|part| part.symlink_metadata().is_ok());
        let resolved = existing.and_then(|existing| existing.canonicalize().ok());
        resolved.is_some_and(|resolved| self.0.iter().any(|folder| resolved.starts_with(folder)))
    }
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
    let registry = ConfinedRegistry {
        inner: Arc::clone(&state.runtime_env().object_store_registry),
        access: Arc::new(Access { folders, declared, skip_subfolders }),
    };
    let runtime =
        RuntimeEnv { object_store_registry: Arc::new(registry), ..RuntimeEnv::clone(state.runtime_env()) };
    *state = SessionStateBuilder::from(state.clone()).with_runtime_env(Arc::new(runtime)).build();
    Ok(())
}

/// Adds the local files behind a table or a view.
fn add_locations(table: &dyn TableProvider, locations: &mut Vec<ListingTableUrl>) -> Result<()> {
    if let Some(table) = table.downcast_ref::<ListingTable>() {
        locations.extend(table.table_paths().iter().filter(|url| url.scheme() == "file").cloned());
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
        Ok(Arc::new(ConfinedStore { inner, access, local: url.scheme() == "file" }))
    }
}

/// A store that is not local serves the host's own tables, whose files cannot be known here. It can be read,
/// but clients cannot name a location in it, and it is never written.
#[derive(Debug, Clone)]
struct ConfinedStore {
    inner: Arc<dyn ObjectStore>,
    access: Arc<Access>,
    local: bool,
}

type StoreResult<T> = object_store::Result<T>;

impl ConfinedStore {
    fn check_write(&self, path: &Path) -> StoreResult<()> {
        if self.local && self.access.folders.contain(path) {
            return Ok(());
        }
        let source = Box::new(outside(format_args!("/{path}")));
        Err(object_store::Error::PermissionDenied { path: path.to_string(), source })
    }

    fn check_read(&self, path: &Path) -> StoreResult<()> {
        let declared = self.access.declared.iter().any(|url| url.contains(path, self.access.skip_subfolders));
        if declared || !self.local { Ok(()) } else { self.check_write(path) }
    }

    fn check_list(&self, prefix: Option<&Path>) -> StoreResult<()> {
        let prefix = prefix.cloned().unwrap_or_default();
        let declared = self.access.declared.iter().any(|url| prefix.prefix_matches(url.prefix()));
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
