//! `CubeScan`: a cube's marginal as a table.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, DFSchemaRef, DataFusionError, Result, TableReference, project_schema};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ScalarUDF, TableType};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;
use synopsis_numerics::{Axis, Cells, Estimator, Piece, Pieces, Ranks, Request};

use super::errors::HalfWidth;
use super::finish::Finish;
use super::needs::{Lens, Needs, Total};
use crate::columns::members::{Encoder, decode};
use crate::config::Settings;
use crate::cube::Cube;
use crate::exec::{SourceExec, answer_pieces, from_numerics};

/// A marginal this small is computed while planning. Its row count is then exact, which spares the
/// plan a repartitioning that would take longer than the query.
pub(super) const PLANNED_ROWS: f64 = 65_536.0;

/// What a row of the scan is.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Rows {
    /// A part of a group, however small.
    Parts,
    /// A group, left out if it has fewer facts than this.
    Groups(f64),
    /// The one row of a query with no `GROUP BY`.
    Total,
}

#[derive(Debug)]
pub(super) struct CubeScan {
    name: String,
    cube: Arc<Cube>,
    pub exact: bool,
    facts: TableReference,
    lenses: Vec<(usize, Lens)>,
    measures: Vec<usize>,
    /// The marginal's columns: a member for each lens that has keys, then the totals.
    marginal: DFSchemaRef,
    rows: Rows,
    /// The scan's columns, as expressions over the marginal's.
    outputs: Vec<Expr>,
    schema: SchemaRef,
}

impl CubeScan {
    pub const NAME: &str = "CubeScan";

    /// A scan that gives the marginal as it is.
    pub fn new(
        name: &str,
        cube: Arc<Cube>,
        exact: bool,
        facts: &TableReference,
        needs: Needs,
    ) -> Result<Self> {
        let (lenses, measures) =
            (needs.lenses.into_iter().collect_vec(), needs.measures.into_iter().collect_vec());
        let shown = lenses.iter().filter(|(_, lens)| lens.is_shown());
        let members = shown.map(|&(d, _)| Arc::clone(&cube.columns.dimensions[d].field));
        let totals =
            [Total::Facts].into_iter().chain(measures.iter().flat_map(|&m| [Total::Count(m), Total::Sum(m)]));
        let totals = totals.map(|total| Arc::new(Field::new(total.name(), DataType::Float64, false)));
        let schema = Arc::new(Schema::new(members.chain(totals).collect_vec()));
        let marginal = Arc::new(DFSchema::try_from_qualified_schema(facts.clone(), &schema)?);
        let outputs = marginal.columns().into_iter().map(Expr::Column).collect();
        let (name, facts) = (name.to_string(), facts.clone());
        Ok(Self { name, cube, exact, facts, lenses, measures, marginal, rows: Rows::Parts, outputs, schema })
    }

    /// The scan for a query whose groups are the marginal's rows, giving the query's `outputs`.
    pub fn finishing(self, rows: Rows, outputs: Vec<Expr>, schema: SchemaRef) -> Self {
        Self { rows, outputs, schema, ..self }
    }

    /// Pooling costs about what joining the dimension's members once does, so other dimensions must multiply them.
    fn is_worth_reading_lookups(&self, dimension: usize) -> bool {
        let shape = self.cube.synopsis.shape();
        let shown = self.lenses.iter().filter(|(_, lens)| lens.is_shown());
        let rows: f64 = shown.map(|&(d, _)| shape[d] as f64).product();
        rows > PLANNED_ROWS.max(shape[dimension] as f64)
    }

    /// Sorts a dimension's members into classes. Also gives a member of each class.
    async fn axis(&self, dimension: usize, lens: &Lens, session: &dyn Session) -> Result<(Axis, ArrayRef)> {
        let column = &self.cube.columns.dimensions[dimension];
        let schema = Schema::new(vec![Arc::clone(&column.field)]);
        let schema = Arc::new(DFSchema::try_from_qualified_schema(self.facts.clone(), &schema)?);
        let evaluate = |expr: &Expr, members: &ArrayRef| {
            let batch = RecordBatch::try_new(Arc::clone(schema.inner()), vec![Arc::clone(members)])?;
            compile(expr, &schema, session)?.evaluate(&batch)?.into_array(members.len())
        };

        // Each mask sees only what earlier ones kept, as in `x <> 0 AND 1 / x > 2`.
        let mut kept = (0..column.members.len() as u32).collect_vec();
        let mut members = Arc::clone(&column.members);
        for mask in &lens.masks {
            let passed = cast(&evaluate(mask, &members)?, &DataType::Boolean)?;
            let passed =
                kept.into_iter().zip(passed.as_boolean()).filter(|(_, passed)| *passed == Some(true));
            kept = passed.map(|(member, _)| member).collect();
            members = decode(&column.members, kept.clone())?;
        }

        let all_apart = || Ranks { of_row: (0..kept.len() as u32).collect(), distinct: kept.len() };
        let by_keys = async {
            let mut keys = vec![];
            for key in &lens.keys {
                let (values, mut codes) = (evaluate(key, &members)?, vec![]);
                Encoder::new(values.data_type())?.encode(&values, &mut codes)?;
                keys.push(codes);
            }
            for hierarchy in &lens.hierarchies {
                keys.push(hierarchy.classes(&evaluate(&hierarchy.key, &members)?, session).await?);
            }
            let bound = |codes: &[u32]| codes.iter().max().map_or(0, |&last| last as usize + 1);
            Result::Ok(Ranks::new(kept.len(), keys.iter().map(|codes| (codes.as_slice(), bound(codes)))))
        };
        let is_column = |key: &Expr| matches!(key, Expr::Column(_));
        let classes = match self.rows {
            _ if lens.keys.iter().any(is_column) => all_apart(),
            _ if !lens.hierarchies.is_empty() && !self.is_worth_reading_lookups(dimension) => all_apart(),
            // A key may fail on members that another dimension's condition shields it from.
            Rows::Parts => by_keys.await.unwrap_or_else(|_: DataFusionError| all_apart()),
            _ => by_keys.await?,
        };

        let mut class_of = vec![Axis::EXCLUDED; column.members.len()];
        for (&member, &class) in kept.iter().zip(&classes.of_row) {
            class_of[member as usize] = class;
        }
        let examples = decode(&column.members, classes.pick(&kept))?;
        Ok((Axis { dimension, class_of, classes: classes.distinct }, examples))
    }
}

/// Some functions, such as `now` and `coalesce`, can only run once simplified. Other expressions skip the cost.
pub(super) fn needs_simplifying(expr: &Expr) -> bool {
    let is_ours =
        |function: &ScalarUDF| function.inner().is::<Finish>() || function.inner().is::<HalfWidth>();
    match expr {
        Expr::ScalarFunction(call) => !is_ours(&call.func),
        Expr::AggregateFunction(call) => !call.func.inner().is::<Sum>() || call.params.distinct,
        _ => false,
    }
}

fn compile(expr: &Expr, schema: &DFSchemaRef, session: &dyn Session) -> Result<Arc<dyn PhysicalExpr>> {
    let props = session.execution_props();
    let plan = |expr| create_physical_expr(expr, schema, props, &PhysicalPlanningContext::default());
    if !expr.exists(|expr| Ok(needs_simplifying(expr)))? {
        return plan(expr);
    }
    let context = SimplifyContext::builder()
        .with_schema(Arc::clone(schema))
        .with_config_options(Arc::clone(session.config().options()))
        .with_query_execution_start_time(props.query_execution_start_time);
    plan(&ExprSimplifier::new(context.build()).simplify(expr.clone())?)
}

#[async_trait]
impl TableProvider for CubeScan {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let floor = if let Rows::Groups(floor) = self.rows { floor } else { 0.0 };
        let mut request = Request { axes: vec![], measures: self.measures.clone(), extremes: vec![], floor };
        let mut members = vec![];
        for (dimension, lens) in &self.lenses {
            let (axis, examples) = self.axis(*dimension, lens, session).await?;
            request.axes.push(axis);
            members.push(lens.is_shown().then_some(examples));
        }
        let wanted = projection.cloned().unwrap_or_else(|| (0..self.outputs.len()).collect());
        let reader = Arc::new(Reader {
            members,
            rows: self.rows,
            marginal: Arc::clone(self.marginal.inner()),
            outputs: wanted
                .iter()
                .map(|&i| compile(&self.outputs[i], &self.marginal, session))
                .try_collect()?,
            schema: project_schema(&self.schema, projection)?,
        });

        let max_cells = Settings::of(session.config_options()).max_cells;
        let pieces = Pieces::new(Arc::clone(&self.cube.synopsis), request.clone(), max_cells);
        let most_rows = pieces.check_size().map_err(from_numerics)?;
        let schema = Arc::clone(&reader.schema);
        let (name, cube) = (self.name.clone(), Arc::clone(&self.cube));
        let describe = move || describe(&name, &cube, &request);
        let leaf = if most_rows <= PLANNED_ROWS {
            let batch =
                |piece: Result<Piece, _>| reader.batch(piece.and_then(Piece::cells).map_err(from_numerics)?);
            SourceExec::of_batches(Self::NAME, schema, describe, pieces.map(batch).try_collect()?)
        } else {
            let threads = session.config().target_partitions();
            let start = move || {
                let reader = Arc::clone(&reader);
                answer_pieces(pieces.clone(), threads, move |cells| reader.batch(cells))
            };
            SourceExec::new(Self::NAME, schema, describe, start)
                .with_rows(Precision::Inexact(most_rows as usize))
        };
        Ok(Arc::new(leaf.estimated_by((!self.exact).then(|| self.name.clone()))))
    }
}

fn describe(name: &str, cube: &Cube, request: &Request) -> Vec<(&'static str, String)> {
    let axis = |axis: &Axis| {
        let (name, members) = (cube.columns.dimensions[axis.dimension].field.name(), axis.class_of.len());
        format!("{name}: {} of {members} in {}", axis.kept().count(), axis.classes)
    };
    let exact = cube.synopsis.is_exact(request);
    let mut properties = vec![
        ("cube", name.to_string()),
        ("members", format!("[{}]", request.axes.iter().map(axis).join(", "))),
        ("exact", exact.to_string()),
    ];
    if let Ok(nmf) = cube.nmf() {
        let used = if exact { 0 } else { nmf.components_used(request) };
        properties.push(("components", format!("{used}/{}", nmf.components())));
    }
    properties
}

/// Turns estimated cells into the scan's batches.
struct Reader {
    /// For each axis that the plan reads, a member of each class.
    members: Vec<Option<ArrayRef>>,
    rows: Rows,
    marginal: SchemaRef,
    outputs: Vec<Arc<dyn PhysicalExpr>>,
    schema: SchemaRef,
}

impl Reader {
    fn batch(&self, mut cells: Cells) -> Result<RecordBatch> {
        if let Rows::Groups(floor) = self.rows
            && cells.facts.iter().any(|&facts| facts < floor)
        {
            cells = cells.take(
                &cells.facts.iter().positions(|&facts| facts >= floor).map(|row| row as u32).collect_vec(),
            );
        }
        let rows = if self.rows == Rows::Total { 1 } else { cells.len() };
        let (codes, totals) = cells.into_columns();

        let members = self.members.iter().zip(codes);
        let mut columns: Vec<ArrayRef> =
            members.filter_map(|(members, codes)| Some(decode(members.as_ref()?, codes))).try_collect()?;
        for mut total in totals {
            total.resize(rows, 0.0);
            columns.push(Arc::new(Float64Array::from(total)));
        }
        let marginal = RecordBatch::try_new(Arc::clone(&self.marginal), columns)?;
        let outputs =
            self.outputs.iter().map(|output| output.evaluate(&marginal)?.into_array(rows)).try_collect()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.schema), outputs, &options)?)
    }
}
