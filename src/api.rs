//! Cubes as Rust values.

use std::sync::Arc;

use datafusion::common::{Column, Result, TableReference, plan_err};
use datafusion::dataframe::DataFrame;
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use datafusion::prelude::SessionContext;

use crate::catalog::Destination;
use crate::cube::{self, CellQuery, CubeTable, Method};
use crate::exec::PassContext;
use crate::fit::Fit;

/// A fitted cube. It never changes, and its clones share it, so any number of contexts can use one.
#[derive(Debug, Clone)]
pub struct Cube(Arc<cube::Cube>);

/// The columns of a [`DataFrame`] that a cube models. Names are exact.
#[derive(Debug, Clone, Default)]
pub struct CubeColumns {
    /// What queries may group and filter by. With none, [`Method::Auto`] picks the columns.
    pub dimensions: Vec<String>,
    /// What queries may sum and average.
    pub measures: Vec<String>,
    /// The number of facts that each row stands for.
    pub weight: Option<String>,
}

impl Cube {
    /// Fits a cube, and stores it nowhere.
    pub async fn fit(table: DataFrame, columns: &CubeColumns, method: Method) -> Result<Self> {
        let (state, plan) = table.into_parts();
        let table = TypeCoercion::new().analyze(plan, state.config_options())?;
        let column =
            |name: &String| table.schema().qualified_field_with_unqualified_name(name).map(Column::from);
        let all = |names: &[String]| names.iter().map(column).collect::<Result<Vec<_>>>();
        let (dimensions, measures) = (all(&columns.dimensions)?, all(&columns.measures)?);
        let weight = columns.weight.as_ref().map(column).transpose()?;
        let picks_columns = dimensions.is_empty() && matches!(method, Method::Auto(_));
        let all_but_weight =
            || table.schema().columns().into_iter().filter(|own| Some(own) != weight.as_ref()).collect();
        let dimensions = if picks_columns { all_but_weight() } else { dimensions };
        let cells = CellQuery::new(table, dimensions, measures, weight)?;
        let fit = Fit {
            cells,
            picks_columns,
            keeps_spread: true,
            periods: vec![],
            method,
            study: None,
            table: "a DataFrame".to_string(),
            call: None,
        };
        fit.run(&PassContext::new(&state, None)?).await.map(Self)
    }

    /// The cube that has this name in a context.
    pub async fn named(ctx: &SessionContext, name: impl Into<TableReference>) -> Result<Self> {
        let name = name.into();
        match ctx.table_provider(name.clone()).await?.downcast_ref::<CubeTable>() {
            Some(table) => Ok(Self(table.cube())),
            None => plan_err!("{name} is not a cube"),
        }
    }

    /// Makes the cube a table of the context's current schema, as a fit's `name` and `replace` do.
    pub async fn store(&self, ctx: &SessionContext, name: &str, replace: bool) -> Result<()> {
        Destination { name: name.to_string(), replace }.store(&ctx.state(), Arc::clone(&self.0)).await
    }

    /// The columns that it was fitted with.
    pub fn columns(&self) -> CubeColumns {
        let cube::Columns { dimensions, measures, .. } = &self.0.columns;
        CubeColumns {
            dimensions: dimensions.iter().map(|dimension| dimension.field.name().clone()).collect(),
            measures: measures.iter().map(|field| field.name().clone()).collect(),
            weight: self.0.source.weight.clone(),
        }
    }

    /// The cube's file, as `cube_save` writes it.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.0.to_bytes()
    }

    /// Reads a cube's file. Damaged bytes give an error.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        cube::Cube::from_bytes(bytes).map(|cube| Self(Arc::new(cube)))
    }
}
