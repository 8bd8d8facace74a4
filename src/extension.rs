//! Installs the extension in a session.

use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::prelude::SessionContext;

use crate::catalog::{Host, Store, StoredSchema};
use crate::config::Settings;
use crate::cube::CubeFactory;
use crate::functions::{FindTable, FunctionPlanner};
use crate::lineage::{Freshness, FreshnessHook};
use crate::rewrite::{AnswerFromCubes, CountErrorOfRows, ErrorOf};
use crate::statement::GuardRowChanges;

/// Installs the extension's functions, rule, settings and file format. Calling it again does nothing.
///
/// [`Extension`] does the same with options.
pub fn register(ctx: &SessionContext) -> Result<()> {
    let state = ctx.state_ref();
    let mut state = state.write();
    if is_installed(&state) { Ok(()) } else { Extension::new().install(&mut state) }
}

/// Installs the extension with options that SQL cannot change.
///
/// ```
/// # use datafusion::prelude::SessionContext;
/// # use datafusion_synopsis::Extension;
/// let ctx = SessionContext::new();
/// Extension::new().with_read_only(true).register(&ctx)?;
/// # Ok::<(), datafusion::error::DataFusionError>(())
/// ```
#[derive(Debug, Default)]
pub struct Extension {
    read_only: bool,
    freshness: Option<Arc<dyn Freshness>>,
    store: Option<Store>,
}

impl Extension {
    /// The options that [`register`] uses.
    pub fn new() -> Self {
        Self::default()
    }

    /// Refuses named fits, `cube_update`, `cube_refresh` and `cube_save`.
    ///
    /// DataFusion's `SQLOptions` can block `DROP TABLE` and other statements, but takes these for queries.
    pub fn with_read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// Lets cubes answer for the host's own kinds of table.
    pub fn with_freshness(self, freshness: Arc<dyn Freshness>) -> Self {
        Self { freshness: Some(freshness), ..self }
    }

    /// Puts the store's cubes in the current schema, and keeps that schema's cubes in the store.
    pub fn with_store(self, store: Store) -> Self {
        Self { store: Some(store), ..self }
    }

    /// Installs the extension in a context. If it is there already, it keeps its store and takes the other options.
    pub fn register(self, ctx: &SessionContext) -> Result<()> {
        self.install(&mut ctx.state_ref().write())
    }

    /// Finishes a host's builder, and installs the extension in the result.
    pub fn build(self, builder: SessionStateBuilder) -> Result<SessionState> {
        let mut state = builder.build();
        self.install(&mut state)?;
        Ok(state)
    }

    fn install(self, state: &mut SessionState) -> Result<()> {
        let store = match (self.store, Host::of(state).store.clone()) {
            (Some(_), Some(_)) => return plan_err!("the session already has a store, and takes only one"),
            (Some(store), None) => Some(attach(store, state)?),
            (None, attached) => attached,
        };
        let host = Host { read_only: self.read_only, store };
        state.config_mut().set_extension(Arc::new(host));
        state.config_mut().set_extension(Arc::new(FreshnessHook(self.freshness)));
        if is_installed(state) {
            return Ok(());
        }
        let extensions = &mut state.config_mut().options_mut().extensions;
        if extensions.get::<Settings>().is_none() {
            extensions.insert(Settings::default());
        }
        state.register_relation_planner(Arc::new(FunctionPlanner))?;
        state.register_udtf(FindTable::NAME, Arc::new(FindTable));
        state.register_expr_planner(Arc::new(CountErrorOfRows))?;
        for function in ErrorOf::functions() {
            state.register_udaf(function)?;
        }
        state.table_factories_mut().insert("CUBE".to_string(), Arc::new(CubeFactory));
        let rule = AnswerFromCubes { catalogs: Arc::downgrade(state.catalog_list()) };
        state.add_analyzer_rule(Arc::new(rule));
        state.add_analyzer_rule(Arc::new(GuardRowChanges));
        Ok(())
    }
}

fn attach(store: Store, state: &SessionState) -> Result<Arc<StoredSchema>> {
    let options = &state.config_options().catalog;
    let (catalog_name, schema_name) = (&options.default_catalog, &options.default_schema);
    let catalog = state.catalog_list().catalog(catalog_name);
    let Some((tables, catalog)) = catalog.and_then(|catalog| Some((catalog.schema(schema_name)?, catalog)))
    else {
        return plan_err!("a store needs the current schema, {catalog_name}.{schema_name}, to exist");
    };
    let schema = Arc::new(StoredSchema::new(tables, store, (catalog_name.clone(), schema_name.clone()))?);
    catalog.register_schema(schema_name, Arc::clone(&schema) as _)?;
    Ok(schema)
}

fn is_installed(state: &SessionState) -> bool {
    state.table_functions().contains_key(FindTable::NAME)
}
