//! A cube to fit, and its call of `cube_fit`.

use datafusion::logical_expr::Aggregate;
use itertools::Itertools;

use super::demand::Demand;
use super::size::Size;
use crate::ordered::bins::Period;
use crate::util::quote::quoted_name;

/// Sizes are guesses, so an exact cube may take this many times its own again. What it does not need, it leaves.
const LEEWAY: usize = 2;

#[derive(Debug, Clone)]
pub(crate) struct Advice {
    pub(super) demand: Demand,
    /// The first aggregate that asked for it.
    pub(super) example: Aggregate,
    /// At ever shorter periods, and the position of the one that is chosen.
    pub(super) sizes: Vec<Size>,
    pub(super) chosen: usize,
    /// The queries that it is for.
    pub queries: Vec<usize>,
    /// Its share of the budget.
    pub max_bytes: usize,
}

impl Advice {
    pub(super) fn size(&self) -> Size {
        self.sizes[self.chosen]
    }

    /// Chooses that period, or else the shortest that was measured.
    pub(super) fn keep_to(&mut self, period: Period) {
        self.chosen =
            self.sizes.iter().position(|size| size.period == Some(period)).unwrap_or(self.sizes.len() - 1);
    }

    pub(super) fn cost_of_refining(&self) -> Option<usize> {
        Some(self.sizes.get(self.chosen + 1)?.exact.saturating_sub(self.size().exact))
    }

    pub(super) fn refine(&mut self) {
        self.chosen += 1;
    }

    /// A cube with periods is never given up for a wider one, which could afford only longer ones.
    pub(super) fn covers(&self, other: &Self) -> bool {
        self.demand.covers(&other.demand) && other.size().period.is_none()
    }

    pub fn is_exact(&self) -> bool {
        self.size().exact <= self.max_bytes
    }

    /// The arguments of the `cube_fit` that makes this cube, but for its name. It may take some of the `spare` bytes too.
    pub fn arguments(&self, spare: usize) -> String {
        let Demand { source, dimensions, measures, needs_spread, .. } = &self.demand;
        // A cube has at least one dimension.
        let constant = "true".to_string();
        let listed = dimensions.keys().chain(dimensions.is_empty().then_some(&constant)).collect_vec();
        let all = listed.iter().copied().chain(measures.keys()).unique().collect_vec();
        let name = |sql: &String| {
            let short = |sql: &String| {
                (1..10).fold(sql.replace('"', ""), |short, table| short.replace(&format!("t{table}."), ""))
            };
            let is_shared = all.iter().filter(|other| short(other) == short(sql)).count() > 1;
            quoted_name(&if is_shared { sql.replace('"', "") } else { short(sql) })
        };
        let (mut periods, mut exact) = (vec![], vec![]);
        for (sql, own) in dimensions {
            match self.size().period.filter(|_| own.has_periods()) {
                Some(period) if !own.is_whole_at(period) => {
                    periods.push(format!("[{}, '{}']", name(sql), period.name))
                }
                _ if own.may_be_binned() && self.is_exact() => exact.push(format!("[{}]", name(sql))),
                _ => {}
            }
        }
        let lists =
            [("measures", measures.keys().map(name).collect()), ("periods", periods), ("exact", exact)];
        let lists = lists.into_iter().filter(|(_, items)| !items.is_empty());
        format!(
            "(SELECT {} {source}), [{}], {}max_bytes => {}, spread => {needs_spread}",
            all.iter().map(|sql| format!("{sql} AS {}", name(sql))).join(", "),
            listed.iter().map(|sql| name(sql)).join(", "),
            lists.map(|(option, items)| format!("{option} => [{}], ", items.join(", "))).join(""),
            self.max_bytes + spare.min(LEEWAY * self.max_bytes),
        )
    }
}
