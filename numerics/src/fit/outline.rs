//! Fits a cube whose cells are too many to hold.
//!
//! 1. Margins are chosen from a sample of the cells.
//! 2. The caller counts them from all the rows, together with the blocks that error bars are calibrated on. A margin
//!    that another one holds is not counted, but summed from that.
//! 3. Those that fit are kept, in the order of their choice.

use itertools::{Itertools, izip};
use rayon::prelude::*;

use super::budget::fill;
use super::choose_margins::Chooser;
use super::counter::tidied;
use super::draft::{Draft, describe, file_size};
use super::options::{Goal, Inputs, Options, validate};
use super::tuning::outline::{BARS_BYTES, MOST_WORK_PER_ROW, SURPLUS};
use crate::base::error::require;
use crate::error_model::{Truth, blocks_to_count};
use crate::format::{margins_size, push};
use crate::synopsis::{Budget, Synopsis, Totals};
use crate::table::{Cells, Count, Dims, Margin, MarginSet, Schema, Tally, Value};
use crate::{Control, Result};

/// A margin's attributes and value columns.
type Wanted = (Dims, Vec<Value>);

/// A cube's margins, before they are counted.
pub struct Outline {
    sample: Cells,
    schema: Schema,
    options: Options,
    /// In the order of their choice, and how many of them must be kept.
    chosen: Vec<Wanted>,
    required: usize,
    /// The margins among the `tallies`. The blocks come after them.
    counted: Vec<Wanted>,
    tallies: Vec<Tally>,
}

impl Outline {
    /// The `sample` has all the members, and its facts are scaled to the whole table's.
    pub fn new(sample: Cells, inputs: &Inputs, options: &Options, control: &Control) -> Result<Self> {
        validate(&sample, options)?;
        require(!matches!(options.goal, Goal::Error(_)), "a fit from a sample takes a size, not an error")?;
        let schema = Schema::of(&inputs.layout, &sample)?;
        let mut chooser = Chooser::new(&sample, &schema, &inputs.layout, &inputs.workload);
        chooser.counter.is_sample = true;
        let margins = chooser.required(MarginSet::new(schema.clone()), &options.exact, control)?;
        let (required, least) = (margins.iter().count(), margins_size(&margins)?);
        let spare = inputs.bytes_for(options.goal, least, &sample).saturating_sub(least);
        let margins = chooser.grow(
            margins,
            usize::MAX,
            least.saturating_add((SURPLUS * spare as f64) as usize),
            control,
        )?;
        let chosen = margins.iter().map(|entry| (entry.dims(), entry.values.clone())).collect_vec();

        let (chosen, counted) = affordable(chosen, required, &schema);
        let of_margins = counted.iter().map(|(attributes, values)| Tally {
            axes: attributes.iter().map(|attribute| schema.axis(attribute)).collect(),
            values: values.clone(),
        });
        let of_blocks = blocks_to_count(&sample, &schema)?
            .into_iter()
            .map(|block| Tally { values: block.values(), axes: block.axes });
        let tallies = of_margins.chain(of_blocks).collect_vec();
        require(
            tallies.iter().all(|tally| tally.combinations() < u64::MAX as f64),
            "an exact margin has too many combinations for a table this large. List fewer dimensions in exact",
        )?;
        Ok(Self { sample, schema, options: options.clone(), chosen, required, counted, tallies })
    }

    /// What must be counted from all the rows.
    pub fn tallies(&self) -> &[Tally] {
        &self.tallies
    }

    /// The cube, given the count of each of the [`tallies`](Self::tallies) and the totals of the same rows.
    pub fn complete(
        self,
        counts: Vec<Count>,
        totals: &Totals,
        inputs: &Inputs,
        control: &Control,
    ) -> Result<Synopsis> {
        let tables: Vec<_> =
            (&self.tallies, counts).into_par_iter().map(|(tally, count)| tally.finish(count)).collect();
        let (tables, blocks) = tables.split_at(self.counted.len());
        let margin = |wanted: &Wanted| {
            let holders = izip!(&self.counted, tables).filter(|(own, _)| holds(own, wanted, &self.schema));
            let ((own, _), table) =
                holders.min_by_key(|(_, table)| table.len()).expect("each margin was counted");
            let dimensions = wanted.0.iter().collect_vec();
            let cells = tidied(self.schema.margin(table, &own.iter().collect_vec(), &dimensions, &wanted.1));
            Margin { dimensions, cells }
        };
        let mut margins: Vec<_> = self.chosen.par_iter().map(margin).collect();
        let mut required = MarginSet::new(self.schema.clone());
        margins.drain(..self.required).for_each(|margin| push(&mut required, margin));

        let budget =
            Budget { spare: usize::MAX, exact: self.options.exact.clone(), names: inputs.layout.names() };
        let assemble = |margins| -> Result<Synopsis> {
            let mut synopsis = Draft::MaxEnt.assemble(totals.clone(), margins, f64::NAN, control)?;
            synopsis.fit.name(describe(&synopsis, &budget.names)?);
            Ok(Synopsis { budget: Some(budget.clone()), ..synopsis })
        };
        let least =
            file_size(&assemble(required.clone())?)? + BARS_BYTES[0] + BARS_BYTES[1] * self.sample.measures();
        let bytes = inputs.bytes_for(self.options.goal, least, &self.sample);
        let spare = bytes.saturating_sub(least);
        let mut room = margins_size(&required)?.saturating_add(spare - spare / 256);
        // Error bars and descriptions are only known at the end, so the margins may have to be cut again.
        loop {
            let (kept, dropped) = fill(required.clone(), margins.clone(), room, &control.part(0.3))?;
            let used = margins_size(&kept)?;
            let synopsis = assemble(kept)?
                .calibrated(Truth::Counted { sample: &self.sample, blocks }, &control.part(0.7))?;
            match file_size(&synopsis)? {
                size if size <= bytes => {
                    return Ok(Synopsis { budget: Some(Budget { spare, ..budget.clone() }), ..synopsis });
                }
                size if dropped.len() == margins.len() => {
                    return Err(inputs.too_few_bytes(size, &self.options));
                }
                size => room = used.saturating_sub(size - bytes + used / 512),
            }
        }
    }
}

fn holds((attributes, values): &Wanted, other: &Wanted, schema: &Schema) -> bool {
    schema.closure(*attributes).covers(other.0) && other.1.iter().all(|value| values.contains(value))
}

/// Those of the `chosen` margins that one pass can afford, which the first few always are. Also gives the fewest margins
/// from which all those can be summed.
fn affordable(mut chosen: Vec<Wanted>, required: usize, schema: &Schema) -> (Vec<Wanted>, Vec<Wanted>) {
    let work = |(attributes, values): &Wanted| {
        1 + attributes.len() + values.iter().filter(|value| !matches!(value, Value::Count(_))).count()
    };
    let (mut counted, mut turn) = (Vec::<Wanted>::new(), 0);
    chosen.retain(|wanted| {
        turn += 1;
        if counted.iter().any(|own| holds(own, wanted, schema)) {
            return true;
        }
        let alike = counted.iter().filter(|own| own.0 == wanted.0).flat_map(|own| &own.1);
        let both = (wanted.0, alike.chain(&wanted.1).copied().unique().collect());
        let others = counted.iter().filter(|own| !holds(&both, own, schema)).map(work).sum::<usize>();
        let is_kept = turn <= required || others + work(&both) <= MOST_WORK_PER_ROW;
        if is_kept {
            counted.retain(|own| !holds(&both, own, schema));
            counted.push(both);
        }
        is_kept
    });
    (chosen, counted)
}
