//! Tables in files, wherever they lie and however they were saved. It needs the cargo feature `files`.
//!
//! ```
//! # use datafusion::execution::runtime_env::RuntimeEnvBuilder;
//! # use datafusion::prelude::{SessionConfig, SessionContext};
//! use datafusion_synopsis::files;
//!
//! let runtime = files::with_object_stores(RuntimeEnvBuilder::new()).build_arc()?;
//! let ctx = SessionContext::new_with_config_rt(SessionConfig::new(), runtime);
//! files::register(&ctx);
//! datafusion_synopsis::register(&ctx)?;
//! # Ok::<(), datafusion::error::DataFusionError>(())
//! ```
//!
//! Every table is one of DataFusion's `ListingTable`s, so freshness, refreshes and the server's rules
//! treat it like any other.

mod location;
mod parquet;
mod stores;
mod table;

use std::sync::Arc;

use datafusion::catalog::DynamicFileCatalog;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::SessionContext;

pub use crate::util::warnings::Warnings;
pub use location::open_store;
use stores::Stores;
pub use table::table_at;
use table::{FileTables, TableFactory};

/// Opens S3, GCS, Azure and HTTP URLs on first use, with the credentials in the environment.
pub fn with_object_stores(runtime: RuntimeEnvBuilder) -> RuntimeEnvBuilder {
    runtime.with_object_store_registry(Arc::new(Stores::default()))
}

/// Takes over `FROM 'file'` and `CREATE EXTERNAL TABLE` in a context whose runtime is [`with_object_stores`].
/// Call it before [`register`](crate::register), since it wraps the context's catalogs.
pub fn register(ctx: &SessionContext) {
    let catalogs = Arc::clone(ctx.state().catalog_list());
    let files = Arc::new(FileTables(ctx.state_weak_ref()));
    ctx.register_catalog_list(Arc::new(DynamicFileCatalog::new(catalogs, files)));

    let state = ctx.state_ref();
    let mut state = state.write();
    state.config_mut().set_extension(Arc::new(Warnings::default()));
    #[cfg(feature = "flight")]
    state.config_mut().set_extension(Arc::new(stores::OpensAnyUrl));
    for format in ["CSV", "PARQUET", "JSON", "ARROW"] {
        state.table_factories_mut().insert(format.to_string(), Arc::new(TableFactory));
    }
}

#[cfg(feature = "flight")]
pub(crate) use stores::OpensAnyUrl;
