//! Replaces a big table with a tiny model of it, inside Apache DataFusion.
//!
//! [`register`] installs everything in a session. After that it is all SQL:
//!
//! ```
//! use datafusion::prelude::SessionContext;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> datafusion::error::Result<()> {
//! let ctx = SessionContext::new();
//! datafusion_synopsis::register(&ctx)?;
//!
//! ctx.sql("CREATE VIEW sales AS SELECT value % 7 AS day, value % 21 AS shop FROM range(2100)").await?;
//! ctx.sql("SELECT * FROM nmf_fit(sales, [day, shop], 7, name => 'sales_cube')").await?.collect().await?;
//!
//! let shops = ctx.sql("SELECT shop, count(*) FROM sales_cube WHERE day = 3 GROUP BY shop").await?;
//! assert_eq!(shops.count().await?, 3);
//! # Ok(())
//! # }
//! ```

mod config;
mod cube;
mod fold;
mod functions;
mod leaf;
mod members;
mod numbers;
mod rewrite;
mod session;
mod squash;
mod suggest;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::prelude::SessionContext;

pub use config::Settings;

/// Installs the extension's functions, rule, settings and file format. Calling it again does nothing.
pub fn register(ctx: &SessionContext) -> Result<()> {
    let state = ctx.state_ref();
    let mut state = state.write();
    if state.table_functions().contains_key(functions::FindTable::NAME) {
        return Ok(());
    }
    let extensions = &mut state.config_mut().options_mut().extensions;
    if extensions.get::<Settings>().is_none() {
        extensions.insert(Settings::default());
    }
    state.register_relation_planner(Arc::new(functions::FunctionPlanner))?;
    state.register_udtf(functions::FindTable::NAME, Arc::new(functions::FindTable));
    state.table_factories_mut().insert("CUBE".to_string(), Arc::new(cube::CubeFactory));
    state.add_analyzer_rule(Arc::new(rewrite::AnswerFromCubes));
    Ok(())
}
