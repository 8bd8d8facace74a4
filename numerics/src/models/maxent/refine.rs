//! Corrects an answer from a junction tree by the margins that the tree leaves out.
//!
//! 1. Each axis gets a class for the members that it excludes, so that the answer covers the whole cube.
//! 2. Members of a level that an axis cuts get classes of their own. Every part's totals are then known exactly.
//! 3. The tree's answer for those classes is raked to the parts, and pooled into the classes that were asked for.

use itertools::{Itertools, izip};

use super::local_fit::LocalFit;
use super::settings::Settings;
use crate::Result;
use crate::base::float::ratio;
use crate::table::rake::{self, Target};
use crate::table::{Axis, Cells, Dims, GroupIds, Schema, take};

/// A measure that follows a dimension is raked by a level of it that has at most this many members.
const MEASURE_MEMBERS: usize = 20;

/// A dimension's part in the raked table.
struct Refined {
    /// The finer classes, over the fit's attribute.
    axis: Axis,
    /// For each of those, the class that was asked for.
    asked: Vec<u32>,
    keys: Vec<Keys>,
}

/// The groups whose totals a part over one attribute knows.
struct Keys {
    attribute: usize,
    of_member: GroupIds,
    of_class: Vec<u32>,
}

/// The answer for the `axes` that `estimate` gives, raked, unless that is not needed or too much work.
/// The axes are over dimensions, and each comes with the fit's attribute. `measured` has a measure's, if it follows one.
pub(super) fn raked(
    fit: &LocalFit,
    schema: &Schema,
    axes: &[(&Axis, usize)],
    measured: Option<usize>,
    settings: Settings,
    estimate: impl FnOnce(&[Axis]) -> Result<Cells>,
) -> Result<Option<Cells>> {
    let most_rows = settings.most_raked as f64 / fit.parts.len() as f64;
    if fit.parts.is_empty() || axes.iter().map(|(axis, _)| axis.classes as f64).product::<f64>() > most_rows {
        return Ok(None);
    }
    let used = Dims::union(fit.parts.iter().map(|part| part.0));
    let unasked = measured.filter(|&d| axes.iter().all(|(axis, _)| axis.dimension != d));
    let unasked =
        unasked.map(|dimension| Axis { dimension, class_of: vec![0; schema.shape[dimension]], classes: 1 });
    let refine = |(axis, attribute): (&Axis, usize)| {
        refine(schema, axis, attribute, used, measured == Some(axis.dimension))
    };
    let refined = axes
        .iter()
        .copied()
        .chain(unasked.iter().map(|axis| (axis, axis.dimension)))
        .map(refine)
        .collect_vec();
    if refined.iter().map(|refined| refined.axis.classes as f64).product::<f64>() > most_rows {
        return Ok(None);
    }

    let mut cells = estimate(&refined.iter().map(|refined| refined.axis.clone()).collect_vec())?;
    let matched = |(part, known): &(Dims, Cells)| {
        let (mut ours, mut theirs) = (vec![], vec![]);
        for (refined, codes) in izip!(&refined, &cells.codes) {
            for Keys { attribute, of_member, of_class } in
                refined.keys.iter().filter(|keys| part.has(keys.attribute))
            {
                ours.push((take(of_class, codes), of_member.bound));
                theirs.push((
                    take(&of_member.of_row, &known.codes[part.position(*attribute)]),
                    of_member.bound,
                ));
            }
        }
        let [ours, theirs] =
            [&ours, &theirs].map(|all| all.iter().map(|(keys, bound)| (&keys[..], *bound)).collect_vec());
        let [ours, theirs] = GroupIds::shared((cells.len(), &ours), (known.len(), &theirs));
        (ours, theirs.sum(&known.facts))
    };
    let (groups, totals): (Vec<_>, Vec<_>) = fit.parts.iter().map(matched).unzip();
    let before = cells.facts.clone();
    rake::scale(
        &mut cells.facts,
        &izip!(&groups, totals).map(|(groups, totals)| Target { groups, totals }).collect_vec(),
        settings.sweeps,
    );
    for column in &mut cells.values {
        izip!(&mut column.data, &cells.facts, &before)
            .for_each(|(x, &now, &before)| *x *= ratio(now, before));
    }
    let asked = izip!(0.., refined, axes).map(|(dimension, refined, (axis, _))| Axis {
        dimension,
        class_of: refined.asked,
        classes: axis.classes,
    });
    Ok(Some(cells.pooled(&asked.collect_vec(), &cells.kinds())))
}

fn refine(schema: &Schema, axis: &Axis, attribute: usize, used: Dims, is_measured: bool) -> Refined {
    let (members, attributes) = (axis.class_of.len(), schema.attributes(axis.dimension));
    let classes = axis.class_of.iter().map(|&class| class.min(axis.classes as u32)).collect_vec();
    let coarse = attributes
        .clone()
        .filter(|&a| is_measured && schema.shape[a] <= MEASURE_MEMBERS)
        .max_by_key(|&a| schema.shape[a]);
    let coarse = coarse.map_or((vec![0; members].into(), 1), |a| (schema.of_member(a), schema.shape[a]));
    let labels = GroupIds::ranked(members, [(&classes[..], axis.classes + 1), (&coarse.0[..], coarse.1)]);

    // A member of an attribute has its members' label as its key, or a key of its own if they have several.
    let keys = |a: usize| {
        let (of_member, mut keys) = (schema.of_member(a), schema.lift(&labels.of_row, a));
        for (&member, &label) in izip!(&*of_member, &labels.of_row) {
            if keys[member as usize] != label {
                keys[member as usize] = labels.bound as u32 + member;
            }
        }
        let keys = GroupIds::ranked(keys.len(), [(&keys[..], labels.bound + keys.len())]);
        (a, take(&keys.of_row, &of_member), keys)
    };
    let keys = attributes.filter(|&a| used.has(a)).map(keys).collect_vec();
    let columns = keys.iter().map(|(_, of_finest, keys)| (&of_finest[..], keys.bound));
    let finer = GroupIds::ranked(members, columns.chain([(&labels.of_row[..], labels.bound)]));
    Refined {
        axis: Axis {
            dimension: attribute,
            class_of: schema.lift(&finer.of_row, attribute),
            classes: finer.bound,
        },
        asked: finer.pick(&axis.class_of),
        keys: keys
            .into_iter()
            .map(|(attribute, of_finest, of_member)| Keys {
                attribute,
                of_member,
                of_class: finer.pick(&of_finest),
            })
            .collect(),
    }
}
