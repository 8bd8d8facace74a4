//! Works out which cubes a set of queries needs.
//!
//! 1. [`read_demand`] finds the cube that would answer each aggregate.
//! 2. [`size`] counts the cells of each such cube.
//! 3. [`budget`] picks those that fit, and lets one cube serve all demands that it covers.
//! 4. Any other becomes a model, unless its [`noise`] alone would pass the bound.

mod budget;
mod cube;
mod demand;
mod noise;
mod queries;
mod read_demand;
mod size;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::Aggregate;
use itertools::Itertools;

pub(crate) use cube::Advice;
use demand::Demand;
use queries::Counter;
pub(crate) use queries::{numbers, plan_query};

use crate::exec::PassContext;
use crate::rewrite::as_aggregate;
use crate::util::refusal::refuse;

/// What cubes are chosen for.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Bounds {
    pub max_bytes: usize,
    pub max_error: f64,
}

/// The cubes for these queries, and for each query why one of its aggregates gets none.
pub(crate) async fn advise(
    queries: &[String],
    Bounds { max_bytes, max_error }: Bounds,
    context: &PassContext,
) -> Result<(Vec<Advice>, Vec<Option<String>>)> {
    let (mut wanted, mut reasons) = (Vec::<Advice>::new(), vec![None; queries.len()]);
    let mut explain = |queries: &[usize], why: &str| {
        queries.iter().for_each(|&query| reasons[query] = Some(why.to_string()))
    };
    let mut counter = Counter::new(context);
    for (position, query) in queries.iter().enumerate() {
        let demands = demands_of(query, &mut counter, context).await.unwrap_or_else(|error| vec![Err(error)]);
        for demand in demands {
            match demand {
                Ok((demand, example)) => match wanted.iter_mut().find(|own| own.demand.has_cells_of(&demand))
                {
                    Some(own) => {
                        own.demand.add_measures(demand);
                        own.queries.push(position);
                    }
                    None => wanted.push(Advice {
                        demand,
                        example,
                        sizes: vec![],
                        chosen: 0,
                        queries: vec![position],
                        max_bytes: 0,
                    }),
                },
                Err(error) => explain(&[position], &error.message()),
            }
        }
    }

    let mut candidates = vec![];
    for advice in wanted {
        match size::measure(&advice.demand, max_bytes, &mut counter).await {
            Ok(sizes) => candidates.push(Advice { sizes, ..advice }),
            Err(error) => explain(&advice.queries, &error.message()),
        }
    }
    let ((exact, too_large), mut models) = (budget::choose_exact(candidates, max_bytes), vec![]);
    for advice in too_large {
        let has_room = advice.size().members * budget::ROOM_FOR_A_MODEL <= max_bytes;
        // If the query fails on the table, the cube that it gets does no harm.
        if has_room && noise::least_error(&advice.example, context).await.unwrap_or(0.0) > max_error {
            let bytes = advice.size().exact;
            explain(
                &advice.queries,
                &format!(
                    "its groups have too few rows to estimate, and an exact cube takes {bytes} bytes or more. Raise max_bytes"
                ),
            );
        } else {
            models.push(advice);
        }
    }
    let (chosen, left_out) = budget::divide(exact, models, max_bytes);
    for advice in left_out {
        let (dimensions, bytes) = (advice.demand.dimensions.keys().join(", "), advice.size().members);
        explain(
            &advice.queries,
            &format!("the members of {dimensions} alone take at least {bytes} bytes. Raise max_bytes"),
        );
    }
    Ok((chosen, reasons))
}

async fn demands_of(
    query: &str,
    counter: &mut Counter<'_>,
    context: &PassContext,
) -> Result<Vec<Result<(Demand, Aggregate)>>> {
    let (plan, mut aggregates) = (plan_query(query, context).await?, vec![]);
    plan.apply_with_subqueries(|node| {
        aggregates.extend(as_aggregate(node)?.map(|aggregate| aggregate.into_owned()));
        Ok(TreeNodeRecursion::Continue)
    })?;
    let mut demands = vec![];
    for aggregate in aggregates {
        let demand = Demand::of(&aggregate, counter).await.transpose();
        demands.extend(demand.map(|demand| demand.map(|demand| (demand, aggregate))));
    }
    if demands.is_empty() {
        refuse!("it aggregates no table", "Cubes answer only aggregates");
    }
    Ok(demands)
}
