//! Cube files in the session's object stores: `cube_save` and `STORED AS CUBE`.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::{Result, plan_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::logical_expr::CreateExternalTable;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};

use super::file::MAGIC;
use super::fitted::Cube;
use super::table::CubeTable;
use crate::exec::compute;

/// Where a cube file lies, in any of the session's object stores.
pub(crate) struct CubeFile {
    store: Arc<dyn ObjectStore>,
    path: Path,
    location: String,
    is_local: bool,
}

impl CubeFile {
    pub fn at(location: &str, session: &dyn Session) -> Result<Self> {
        let url = ListingTableUrl::parse(location)?;
        if url.is_collection() || url.get_glob().is_some() {
            return plan_err!("{location} is a folder or a pattern, but a cube is one file. Name the file");
        }
        let store = session.runtime_env().object_store(&url)?;
        Ok(Self {
            store,
            path: url.prefix().clone(),
            location: location.to_string(),
            is_local: url.scheme() == "file",
        })
    }

    pub async fn read(&self) -> Result<Cube> {
        let read = async {
            // A wrong path may lead to a file of any size, so look at its first bytes before the rest.
            let mut bytes = self.store.get_range(&self.path, 0..MAGIC.len() as u64).await?;
            if bytes == MAGIC.as_slice() {
                bytes = self.store.get(&self.path).await?.bytes().await?;
            }
            compute(move |_| Cube::from_bytes(&bytes)).await
        };
        read.await.map_err(|error| error.context(format!("cannot open the cube file {}", self.location)))
    }

    /// Whether there is something here that a write would destroy.
    pub async fn exists(&self) -> Result<bool> {
        match self.store.head(&self.path).await {
            Ok(file) => Ok(file.size > 0),
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// Writes the file whole or not at all, and durably.
    pub async fn write(&self, bytes: Vec<u8>) -> Result<()> {
        if !self.is_local {
            return Ok(self.store.put(&self.path, bytes.into()).await.map(drop)?);
        }
        // `object_store` does not flush local files, so a crash after its own rename could leave an empty one.
        static DRAFTS: AtomicU64 = AtomicU64::new(0);
        let folder = self.path.parent().unwrap_or_default();
        let draft = folder.clone().join(format!(
            ".cube-draft-{}-{}",
            std::process::id(),
            DRAFTS.fetch_add(1, Ordering::Relaxed)
        ));
        let local = LocalFileSystem::new().path_to_filesystem(&draft)?;
        let written = async {
            self.store.put(&draft, bytes.into()).await?;
            // A host's own store for `file:` may keep its objects elsewhere.
            let is_on_disk = local.exists();
            let file = local.clone();
            compute(move |_| {
                Ok(if is_on_disk { File::options().write(true).open(file)?.sync_all() } else { Ok(()) }?)
            })
            .await?;
            self.store.rename(&draft, &self.path).await?;
            let folder =
                local.parent().filter(|_| is_on_disk && cfg!(unix)).map(std::path::Path::to_path_buf);
            compute(move |_| Ok(folder.iter().try_for_each(|folder| File::open(folder)?.sync_all())?)).await
        };
        let written = written.await;
        if written.is_err() {
            self.store.delete(&draft).await.ok();
        }
        written
    }
}

/// `CREATE EXTERNAL TABLE x STORED AS CUBE LOCATION 'x.cube'`.
#[derive(Debug)]
pub(crate) struct CubeFactory;

#[async_trait]
impl TableProviderFactory for CubeFactory {
    async fn create(
        &self,
        session: &dyn Session,
        command: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        let plain = command.schema.fields().is_empty()
            && command.table_partition_cols.is_empty()
            && command.order_exprs.is_empty()
            && command.options.is_empty()
            && !command.unbounded;
        let ([location], true) = (command.locations.as_slice(), plain) else {
            return plan_err!(
                "STORED AS CUBE takes one LOCATION, and no columns, order, partitions or options"
            );
        };
        let cube = CubeFile::at(location, session)?.read().await?;
        Ok(Arc::new(CubeTable::new(command.name.table(), Arc::new(cube))))
    }
}
