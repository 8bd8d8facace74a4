//! Works out which cubes a set of queries needs.
//!
//! 1. [`demand`] reads from each aggregate the join, dimensions and measures that would answer it.
//! 2. [`size`] counts the cells of each such cube.
//! 3. [`budget`] picks those that fit, and lets one cube serve all demands that it covers.

mod budget;
mod demand;
mod queries;
mod size;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use itertools::Itertools;

pub(crate) use budget::Advice;
use demand::{Demand, RowCounts};
pub(crate) use queries::{numbers, plan_query};

use crate::exec::PassContext;
use crate::rewrite::as_aggregate;
use crate::util::refusal::refuse;

/// The cubes for these queries within `max_bytes`, and for each query why one of its aggregates gets none.
pub(crate) async fn advise(
    queries: &[String],
    max_bytes: usize,
    context: &PassContext,
) -> Result<(Vec<Advice>, Vec<Option<String>>)> {
    let (mut wanted, mut reasons) = (Vec::<(Demand, Vec<usize>)>::new(), vec![None; queries.len()]);
    let mut counts = RowCounts::default();
    for (position, query) in queries.iter().enumerate() {
        let demands = demands_of(query, &mut counts, context).await.unwrap_or_else(|error| vec![Err(error)]);
        for demand in demands {
            match demand {
                Ok(demand) => match wanted.iter_mut().find(|(own, _)| own.has_cells_of(&demand)) {
                    Some((own, served)) => {
                        own.add_measures(demand);
                        served.push(position);
                    }
                    None => wanted.push((demand, vec![position])),
                },
                Err(error) => reasons[position] = Some(error.message().to_string()),
            }
        }
    }

    let mut candidates = vec![];
    for (demand, queries) in wanted {
        match size::measure(&demand, max_bytes, context).await {
            Ok(size) => candidates.push(Advice { demand, size, queries, max_bytes: 0 }),
            Err(error) => {
                queries.iter().for_each(|&query| reasons[query] = Some(error.message().to_string()))
            }
        }
    }
    let (chosen, left_out) = budget::divide(candidates, max_bytes);
    for (advice, &query) in left_out.iter().flat_map(|own| own.queries.iter().map(move |query| (own, query)))
    {
        let (dimensions, bytes) = (advice.demand.dimensions.keys().join(", "), advice.size.members);
        reasons[query] =
            Some(format!("the members of {dimensions} alone take at least {bytes} bytes. Raise max_bytes"));
    }
    Ok((chosen, reasons))
}

async fn demands_of(
    query: &str,
    counts: &mut RowCounts,
    context: &PassContext,
) -> Result<Vec<Result<Demand>>> {
    let (plan, mut aggregates) = (plan_query(query, context).await?, vec![]);
    plan.apply_with_subqueries(|node| {
        aggregates.extend(as_aggregate(node)?.map(|aggregate| aggregate.into_owned()));
        Ok(TreeNodeRecursion::Continue)
    })?;
    let mut demands = vec![];
    for aggregate in &aggregates {
        demands.extend(Demand::of(aggregate, counts, context).await.transpose());
    }
    if demands.is_empty() {
        refuse!("it aggregates no table", "Cubes answer only aggregates");
    }
    Ok(demands)
}
