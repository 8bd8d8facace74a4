//! `CubeScan`: a cube's marginals as one table.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::stats::Precision;
use datafusion::common::{DFSchema, Result, TableReference};
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, stream};
use itertools::Itertools;
use synopsis_numerics::{Axis, Estimator, Piece, Pieces, Request};

use super::classes::OnMembers;
use super::lookups;
use super::marginal::Marginal;
use super::reader::{Layout, Part, Reader, Rows};
use crate::config::Settings;
use crate::cube::Cube;
use crate::exec::{Scan, SourceExec, answer_pieces, from_numerics, pooled_control};
use crate::rewrite::evaluate::Evaluator;
use crate::rewrite::planner::Planner;
use crate::util::refusal::refuse;

/// The name of a cube's answer in a physical plan.
pub(in crate::rewrite) const OPERATOR: &str = "CubeScan";
/// A marginal this small is computed while planning. Its row count is then exact, which spares the
/// plan a repartitioning that would take longer than the query.
pub(in crate::rewrite) const PLANNED_ROWS: f64 = 65_536.0;

#[derive(Debug)]
pub(in crate::rewrite) struct CubeScan {
    name: String,
    cube: Arc<Cube>,
    is_exact: bool,
    facts: TableReference,
    parts: Vec<Part>,
    /// The most rows for which the cube is quicker than its table, if it stands in for that.
    most_rows: Option<f64>,
    layout: Layout,
    rows: Rows,
    /// The scan's columns, as expressions over the layout's. The first `keys` are a group's keys.
    outputs: Vec<Expr>,
    keys: usize,
    schema: SchemaRef,
}

impl CubeScan {
    /// A scan that gives the rows of the marginals as they are.
    pub(super) fn new(
        name: &str,
        cube: &Arc<Cube>,
        marginals: &[Marginal],
        is_exact: bool,
        most_rows: Option<f64>,
    ) -> Result<Self> {
        let part = |own: &Marginal| Part {
            classes: own.classes.clone(),
            request: own.request.clone(),
            repeats: own.needs.repeats,
        };
        let (parts, facts) = (marginals.iter().map(part).collect_vec(), marginals[0].needs.facts.clone());
        let layout = Layout::new(&parts, &cube.columns, &facts)?;
        Ok(Self {
            name: name.to_string(),
            cube: Arc::clone(cube),
            is_exact,
            facts,
            parts,
            most_rows,
            rows: Rows::Parts,
            outputs: layout.schema.columns().into_iter().map(Expr::Column).collect(),
            keys: 0,
            schema: Arc::clone(layout.schema.inner()),
            layout,
        })
    }

    /// The scan for a query whose groups are the marginal's rows, giving the query's `outputs`.
    pub(super) fn finishing(self, rows: Rows, outputs: Vec<Expr>, keys: usize, schema: SchemaRef) -> Self {
        Self { rows, outputs, keys, schema, ..self }
    }

    pub(super) fn columns(&self) -> &DFSchema {
        &self.layout.schema
    }

    /// Pooling costs about what joining the dimension's members once does, so other dimensions must multiply them.
    async fn pooled(&self, mut part: Part, evaluator: &Evaluator, planner: Planner<'_>) -> Result<Part> {
        let rows = part.request.combinations();
        for (classes, axis) in part.classes.iter_mut().zip(&mut part.request.axes) {
            let is_plain = classes.pieces.is_empty() && classes.ends.is_none();
            if is_plain
                && !classes.used.lookups.is_empty()
                && rows > (PLANNED_ROWS / 4.0).max(axis.classes as f64)
            {
                let on =
                    OnMembers::new(&self.cube.columns.dimensions[axis.dimension], &self.facts, evaluator)?;
                *classes = Arc::new(lookups::pool(classes, &on, planner).await?);
                axis.clone_from(&classes.axis);
            }
        }
        Ok(part)
    }
}

#[async_trait]
impl Scan for CubeScan {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn is_exact(&self) -> bool {
        self.is_exact
    }

    async fn scan(
        &self,
        session: &dyn Session,
        columns: Vec<usize>,
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (evaluator, planner) = (Evaluator::of(session), Planner::new(session)?);
        let compile =
            |&i: &usize| Ok((evaluator.compile(&self.outputs[i], &self.layout.schema)?, i < self.keys));
        let outputs: Vec<_> = columns.iter().map(compile).collect::<Result<_>>()?;
        let schema = Arc::new(self.schema.project(&columns)?);

        let (max_cells, mut most_rows, mut readers) =
            (Settings::of(session.config_options()).max_cells, 0.0, vec![]);
        for (index, part) in self.parts.iter().enumerate() {
            let mut part = self.pooled(part.clone(), &evaluator, planner).await?;
            part.request.floor = if let Rows::Groups(floor) = self.rows { floor } else { 0.0 };
            let pieces = Pieces::new(Arc::clone(&self.cube.synopsis), part.request.clone(), max_cells)
                .under(pooled_control(session.runtime_env()));
            let rows = pieces.check_size().map_err(from_numerics)? * part.growth();
            if rows > max_cells as f64 {
                refuse!(
                    "the query cuts its bins into {rows:.0} pieces",
                    "Compare each number with a constant"
                );
            }
            most_rows += rows;
            let (layout, outputs, schema) = (self.layout.clone(), outputs.clone(), Arc::clone(&schema));
            readers
                .push((pieces, Arc::new(Reader { index, part, layout, rows: self.rows, outputs, schema })));
        }
        if self.most_rows.is_some_and(|most| most_rows > most) {
            refuse!(
                "working out {most_rows:.0} groups would take longer than reading the table",
                "Ask for fewer groups"
            );
        }

        let (name, cube, described) = (self.name.clone(), Arc::clone(&self.cube), readers.clone());
        let describe =
            move || describe(&name, &cube, described.iter().map(|(_, reader)| &reader.part.request));
        let leaf = if most_rows <= PLANNED_ROWS {
            let batches = readers.into_iter().flat_map(|(pieces, reader)| {
                pieces.map(move |piece| reader.batch(piece.and_then(Piece::cells).map_err(from_numerics)?))
            });
            SourceExec::of_batches(OPERATOR, schema, describe, batches.try_collect()?)
        } else {
            let threads = session.config().target_partitions();
            let read = move |(pieces, reader): (Pieces, Arc<Reader>)| {
                answer_pieces(pieces, threads, move |cells| reader.batch(cells))
            };
            let start = move || stream::iter(readers.clone()).flat_map(read).boxed();
            SourceExec::new(OPERATOR, schema, describe, start)
                .with_rows(Precision::Inexact(most_rows as usize))
        };
        Ok(Arc::new(leaf.estimated_by((!self.is_exact).then(|| self.name.clone()))))
    }
}

fn describe<'a>(
    name: &str,
    cube: &Cube,
    requests: impl Iterator<Item = &'a Request>,
) -> Vec<(&'static str, String)> {
    let axis = |axis: &Axis| {
        let (name, members) = (cube.columns.dimensions[axis.dimension].field.name(), axis.class_of.len());
        format!("{name}: {} of {members} in {}", axis.kept().count(), axis.classes)
    };
    let mut properties = vec![("cube", name.to_string())];
    for request in requests {
        let exact = cube.synopsis.is_exact(request);
        properties.push(("members", format!("[{}]", request.axes.iter().map(axis).join(", "))));
        properties.push(("exact", exact.to_string()));
        if let Ok(nmf) = cube.nmf() {
            let used = if exact { 0 } else { nmf.components_used(request) };
            properties.push(("components", format!("{used}/{}", nmf.components())));
        }
    }
    properties
}
