//! Divides one budget among the cubes that queries ask for.
//!
//! 1. The smallest cubes are kept exactly, with their times by the month, or else by the year.
//! 2. Those get shorter periods, the cheapest first, while the bytes last.
//! 3. Models share what is left.

use itertools::Itertools;

use super::cube::Advice;
use crate::ordered::bins::Period;

/// A model needs this many times the bytes of its members to be of any use.
pub(super) const ROOM_FOR_A_MODEL: usize = 3;

fn spent(cubes: &[Advice]) -> usize {
    cubes.iter().map(|own| own.size().exact).sum()
}

/// The cubes that can be exact, and the demands that are too large for that.
pub(super) fn choose_exact(mut waiting: Vec<Advice>, max_bytes: usize) -> (Vec<Advice>, Vec<Advice>) {
    let mut chosen = Vec::<Advice>::new();
    for period in [Period::MONTH, Period::YEAR] {
        waiting.iter_mut().for_each(|own| own.keep_to(period));
        for mut next in std::mem::take(&mut waiting).into_iter().sorted_by_key(|own| own.size().exact) {
            if let Some(cover) = chosen.iter_mut().find(|own| own.covers(&next)) {
                cover.queries.extend(next.queries);
                continue;
            }
            let kept = chosen.iter().filter(|own| !next.covers(own)).map(|own| own.size().exact);
            if kept.sum::<usize>().saturating_add(next.size().exact) > max_bytes {
                waiting.push(next);
                continue;
            }
            let covered = chosen.extract_if(.., |own| next.covers(own)).collect_vec();
            next.queries.extend(covered.into_iter().flat_map(|own| own.queries));
            chosen.push(next);
        }
    }
    (chosen, waiting)
}

/// Spends the bytes that the `exact` cubes leave. Gives all cubes to fit, and the `models` that get no room.
pub(super) fn divide(
    mut exact: Vec<Advice>,
    mut models: Vec<Advice>,
    max_bytes: usize,
) -> (Vec<Advice>, Vec<Advice>) {
    let for_models = if models.is_empty() { 0 } else { (max_bytes - spent(&exact)) / 2 };
    while let Some((cheapest, cost)) = (0..exact.len())
        .filter_map(|cube| Some((cube, exact[cube].cost_of_refining()?)))
        .min_by_key(|step| step.1)
        && (spent(&exact) + for_models).saturating_add(cost) <= max_bytes
    {
        exact[cheapest].refine();
    }
    exact.iter_mut().for_each(|own| own.max_bytes = own.size().exact);

    let spare = max_bytes - spent(&exact);
    models.iter_mut().for_each(|own| own.keep_to(Period::DAY));
    models.sort_by_key(|own| own.size().members);
    let has_room =
        |(before, own): &(usize, &Advice)| own.size().members * ROOM_FOR_A_MODEL * (before + 1) <= spare;
    let left_out = models.split_off(models.iter().enumerate().take_while(has_room).count());
    let share = spare / models.len().max(1);
    let mut chosen = exact
        .into_iter()
        .chain(models.into_iter().map(|own| Advice { max_bytes: share, ..own }))
        .collect_vec();
    for advice in &mut chosen {
        advice.queries = advice.queries.iter().copied().sorted().dedup().collect();
    }
    chosen.sort_by_key(|own| own.queries.clone());
    (chosen, left_out)
}
