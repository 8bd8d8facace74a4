//! Installs the extension in a session.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::prelude::SessionContext;

use crate::config::Settings;
use crate::cube::CubeFactory;
use crate::functions::{FindTable, FunctionPlanner};
use crate::host::{Freshness, Host};
use crate::rewrite::{AnswerFromCubes, CountErrorOfRows, ErrorOf};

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
/// # datafusion::common::Result::Ok(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct Extension {
    read_only: bool,
    freshness: Option<Arc<dyn Freshness>>,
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

    /// Installs the extension in a context. If it is there already, its options are replaced.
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
        state
            .config_mut()
            .set_extension(Arc::new(Host { read_only: self.read_only, freshness: self.freshness }));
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
        Ok(())
    }
}

fn is_installed(state: &SessionState) -> bool {
    state.table_functions().contains_key(FindTable::NAME)
}
