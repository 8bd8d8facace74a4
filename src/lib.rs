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

#![warn(missing_docs)]

mod advice;
mod api;
mod catalog;
#[cfg(feature = "cli")]
pub mod cli;
#[cfg(feature = "cluster")]
pub mod cluster;
mod columns;
mod config;
#[cfg(feature = "files")]
mod csv;
mod cube;
mod exec;
mod extension;
#[cfg(feature = "files")]
pub mod files;
mod fit;
#[cfg(feature = "flight")]
pub mod flight;
mod functions;
mod lineage;
mod ordered;
#[cfg(feature = "cli")]
pub mod plot;
mod regression;
mod rewrite;
mod rows;
#[cfg(feature = "cli")]
pub mod session;
mod squash;
mod statement;
mod util;

pub use api::{Cube, CubeColumns};
pub use catalog::Store;
pub use config::Settings;
pub use cube::Method;
pub use exec::{Progress, Stage, estimating_cubes};
pub use extension::{Extension, register};
pub use functions::{SquashColumns, squash, table_functions};
pub use lineage::Freshness;
pub use rewrite::physical_plan;
pub use statement::{STACK_BYTES, check_loses_nothing, dialect, parse_statements};

/// The options of [`Cube::fit`] and [`squash`]. `docs/sql.md` and `docs/squashing.md` say what each does.
pub mod options {
    pub use synopsis_numerics::Criterion;
    pub use synopsis_numerics::fit::{Goal, Options as AutoOptions};
    pub use synopsis_numerics::glm::Family;
    pub use synopsis_numerics::loglinear::{Direction, Options as LogLinearOptions, Rule, Terms};
    pub use synopsis_numerics::nmf::{Components, Options as NmfOptions};
    pub use synopsis_numerics::squash::{
        Basis, Method as SquashMethod, Options as SquashOptions, Regions, Transform,
    };
}
