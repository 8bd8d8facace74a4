//! Divides one budget among the cubes that queries ask for.

use itertools::Itertools;

use super::demand::{Demand, quote};
use super::size::Size;

/// A model needs this many times the bytes of its members to be of any use.
const ROOM_FOR_A_MODEL: usize = 3;

/// A cube, and the queries that it is for.
#[derive(Debug, Clone)]
pub(crate) struct Advice {
    pub(super) demand: Demand,
    pub(super) size: Size,
    pub queries: Vec<usize>,
    pub(super) max_bytes: usize,
}

impl Advice {
    pub fn expected_bytes(&self) -> usize {
        self.size.exact.min(self.max_bytes)
    }

    /// The arguments of the `cube_fit` that makes this cube, but for its name.
    pub fn arguments(&self) -> String {
        let Demand { source, dimensions, measures, needs_spread } = &self.demand;
        // A cube has at least one dimension.
        let constant = "true".to_string();
        let dimensions = dimensions.keys().chain(dimensions.is_empty().then_some(&constant)).collect_vec();
        let all = dimensions.iter().copied().chain(measures.keys()).unique().collect_vec();
        let name = |sql: &String| {
            let short = |sql: &String| {
                (1..10).fold(sql.replace('"', ""), |short, table| short.replace(&format!("t{table}."), ""))
            };
            let is_shared = all.iter().filter(|other| short(other) == short(sql)).count() > 1;
            quote(&if is_shared { sql.replace('"', "") } else { short(sql) })
        };
        format!(
            "(SELECT {} {source}), [{}], {}max_bytes => {}, spread => {needs_spread}",
            all.iter().map(|sql| format!("{sql} AS {}", name(sql))).join(", "),
            dimensions.iter().map(|sql| name(sql)).join(", "),
            if measures.is_empty() {
                String::new()
            } else {
                format!("measures => [{}], ", measures.keys().map(name).join(", "))
            },
            self.max_bytes,
        )
    }
}

/// The cubes to fit, and the demands that get none. The smallest are kept exactly, and models share what is left.
pub(super) fn divide(candidates: Vec<Advice>, max_bytes: usize) -> (Vec<Advice>, Vec<Advice>) {
    let (mut chosen, mut too_large) = (Vec::<Advice>::new(), vec![]);
    let spent = |chosen: &[Advice]| chosen.iter().map(|own| own.size.exact).sum::<usize>();
    for mut next in candidates.into_iter().sorted_by_key(|own| own.size.exact) {
        if let Some(cover) = chosen.iter_mut().find(|own| own.demand.covers(&next.demand)) {
            cover.queries.extend(next.queries);
            continue;
        }
        let kept = chosen.iter().filter(|own| !next.demand.covers(&own.demand)).map(|own| own.size.exact);
        if kept.sum::<usize>().saturating_add(next.size.exact) > max_bytes {
            too_large.push(next);
            continue;
        }
        let covered = chosen.extract_if(.., |own| next.demand.covers(&own.demand)).collect_vec();
        next.queries.extend(covered.into_iter().flat_map(|own| own.queries));
        chosen.push(next);
    }

    // Sizes are guesses, so the exact cubes get up to half as much again. What they do not need, they leave.
    let (exact, spare) = (spent(&chosen), max_bytes - spent(&chosen));
    let slack = if too_large.is_empty() { spare } else { (spare / 2).min(exact / 2) };
    for advice in &mut chosen {
        advice.max_bytes =
            advice.size.exact + (slack as f64 * advice.size.exact as f64 / exact as f64) as usize;
    }
    too_large.sort_by_key(|own| own.size.members);
    let has_room = |(before, own): &(usize, &Advice)| {
        own.size.members * ROOM_FOR_A_MODEL * (before + 1) <= spare - slack
    };
    let models = too_large.iter().enumerate().take_while(has_room).count();
    let left_out = too_large.split_off(models);
    chosen
        .extend(too_large.into_iter().map(|advice| Advice { max_bytes: (spare - slack) / models, ..advice }));
    for advice in &mut chosen {
        advice.queries = advice.queries.iter().copied().sorted().dedup().collect();
    }
    chosen.sort_by_key(|own| own.queries.clone());
    (chosen, left_out)
}
