//! Searches among the candidate models.

use std::sync::OnceLock;

use itertools::Itertools;

use super::choose_margins::Chooser;
use super::draft::{Draft, describe, file_size};
use super::mixture::{self, Mixture};
use super::options::{Goal, Inputs, Options, validate};
use super::trials::Trials;
use super::tuning::clusters::{BITS_PER_ENTRY, CLUSTERS, MOST_ENTRIES, USUAL_ENTRIES};
use super::tuning::search::{
    BISECTIONS, CELLS_PER_BYTE, EXCEPTIONS_PART, FIRST_BYTES, MARGINS_PART, MOST_CLUSTERED, MOSTLY_EXACT,
    PAIRS_PART, SLACK,
};
use crate::error_model::{Exceptions, Truth};
use crate::format::{MOST_POSSIBLE, exceptions_size, margins_size, push};
use crate::models::Model;
use crate::models::clusters::k_means;
use crate::models::maxent::Settings;
use crate::selection::Candidate;
use crate::synopsis::{Budget, Synopsis, Totals};
use crate::table::{Cells, Dims, Entry, MarginSet, Schema, Value};
use crate::{Control, Result};

/// Chooses a model and fits it.
pub fn fit(cells: &Cells, inputs: &Inputs, options: &Options, control: &Control) -> Result<Synopsis> {
    validate(cells, options)?;
    inputs.workload.validate(cells.shape.len())?;
    let control = &control.part(1.0);
    let schema = Schema::of(&inputs.layout, cells)?;
    let mut search = Search::new(cells, &schema, inputs, options, control)?;
    let smallest = search.smallest()?;
    let least = file_size(&smallest)?;
    // The summary and the error bars, and room for a longer description.
    search.overhead = least.saturating_sub(search.required_bytes) + SLACK;
    if let Goal::Error(error) = options.goal {
        return search.reaching(error, smallest, least);
    }
    let bytes = inputs.bytes_for(options.goal, least, cells);
    let budget = Some(Budget { spare: bytes.saturating_sub(least), ..search.budget.clone() });
    match search.within(bytes)? {
        Some(synopsis) => Ok(Synopsis { budget, ..synopsis }),
        None if least <= bytes => Ok(Synopsis { budget, ..smallest }),
        None => Err(inputs.too_few_bytes(least, options)),
    }
}

struct Search<'a> {
    cells: &'a Cells,
    schema: &'a Schema,
    inputs: &'a Inputs,
    totals: Totals,
    /// The cells' greatest log-likelihood.
    saturated: f64,
    seed: u64,
    control: &'a Control,
    chooser: Chooser<'a>,
    trials: Trials<'a>,
    /// The one-way margins and those asked for, and their bytes.
    required: MarginSet,
    required_bytes: usize,
    /// About what a model takes beside its tables.
    overhead: usize,
    /// The cells with only the measures that a model has, unless those are all.
    modelled: OnceLock<Cells>,
    mixture: Option<Mixture>,
    /// The exact cube is known to take at least this.
    whole_bytes: usize,
    /// Without a limit, which is its longest, so that the models' sizes leave room for it.
    budget: Budget,
}

impl<'a> Search<'a> {
    fn new(
        cells: &'a Cells,
        schema: &'a Schema,
        inputs: &'a Inputs,
        options: &Options,
        control: &'a Control,
    ) -> Result<Self> {
        let chooser = Chooser::new(cells, schema, &inputs.layout, &inputs.workload);
        let required = chooser.required(MarginSet::new(schema.clone()), &options.exact, control)?;
        Ok(Self {
            cells,
            schema,
            inputs,
            totals: Totals::of(cells),
            saturated: cells.saturated_log_likelihood(),
            seed: options.seed,
            control,
            chooser,
            trials: Trials::new(cells, schema, inputs, options.seed),
            required_bytes: margins_size(&required)?,
            required,
            overhead: 0,
            modelled: OnceLock::new(),
            mixture: None,
            whole_bytes: cells.len() / if cells.len() > MOST_POSSIBLE { 1 } else { CELLS_PER_BYTE },
            budget: Budget { spare: usize::MAX, exact: options.exact.clone(), names: inputs.layout.names() },
        })
    }

    /// The required margins, and more of at most `widest` dimensions while all take at most `bytes`.
    fn margins(&mut self, widest: usize, bytes: usize, share: f64) -> Result<MarginSet> {
        self.chooser.grow(self.required.clone(), widest, bytes, &self.step(share))
    }

    /// The dimensions that share no margin with this one.
    fn unlinked(&self, margins: &MarginSet, dimension: usize) -> Dims {
        self.all()
            - Dims::union(
                margins
                    .closures()
                    .filter(|dims| dims.has(dimension))
                    .map(|dims| self.schema.dimensions(dims)),
            )
    }

    /// The control for a step that takes about this `share` of the time left, since no one knows how many follow.
    fn step(&self, share: f64) -> Control {
        self.control.part(share * (1.0 - self.control.done()))
    }

    fn modelled(&self) -> &Cells {
        let measures = self.schema.modelled();
        if self.cells.values.len() == 2 * measures.len() {
            self.cells
        } else {
            self.modelled.get_or_init(|| self.cells.clone().with_only(&measures))
        }
    }

    /// Calibrates a model, and adds the exceptions that leave its file within `bytes`.
    fn finish(&self, synopsis: Synopsis, bytes: usize) -> Result<Synopsis> {
        let synopsis = synopsis.calibrated(Truth::Cells(self.cells), &self.step(0.6))?;
        let room = bytes.saturating_sub(file_size(&synopsis)? + 16);
        let fits = |exceptions: &Exceptions| Ok(exceptions_size(self.schema, exceptions)? <= room);
        let exceptions = Exceptions::find(
            (self.cells, None),
            &synopsis.subject(),
            &synopsis.calibration,
            fits,
            &self.step(0.5),
        )?;
        Ok(Synopsis { exceptions, ..synopsis })
    }

    fn all(&self) -> Dims {
        Dims::of(0..self.cells.shape.len())
    }

    fn smallest(&self) -> Result<Synopsis> {
        self.assemble(self.required.clone(), Draft::MaxEnt)?
            .calibrated(Truth::Cells(self.cells), &self.step(0.1))
    }

    /// The best model of at most `bytes`, unless not even the smallest is sure to fit.
    fn within(&mut self, bytes: usize) -> Result<Option<Synopsis>> {
        if let Some(whole) = self.whole(bytes)? {
            return Ok(Some(whole));
        }
        let mut room = bytes.saturating_sub(self.overhead + (bytes / 256).min(2 * SLACK));
        // Error bars and descriptions are only known at the end, so a draft may have to be made again.
        while room > self.required_bytes {
            let best = self.best(room - (room - self.required_bytes) / EXCEPTIONS_PART)?;
            let synopsis = self.finish(best, bytes)?;
            let size = file_size(&synopsis)?;
            if size <= bytes {
                return Ok(Some(synopsis));
            }
            room = room.saturating_sub(size - bytes + 32 + room / 512);
        }
        Ok(None)
    }

    /// The exact cube, if it takes at most `bytes`.
    fn whole(&mut self, bytes: usize) -> Result<Option<Synopsis>> {
        if self.whole_bytes > bytes {
            return Ok(None);
        }
        // Pairs cost little, since they predict the cells, and they answer many queries faster.
        let mut margins = self.margins(2, self.cells.len() / 8, 0.05)?;
        if margins.holder(self.all(), &self.chooser.undetermined(self.all(), false)).is_none() {
            push(
                &mut margins,
                self.chooser.counter.margin(self.all(), &self.chooser.undetermined(self.all(), false)),
            );
        }
        // Then all the other value columns of the whole cube, or else those of narrower margins, if they fit.
        let (stored, room) =
            (self.chooser.undetermined(self.all(), false), bytes.saturating_sub(self.overhead + 4 * SLACK));
        let others =
            [self.chooser.undetermined(self.all(), true), Value::extremes(0..self.cells.measures())].concat();
        let others = others
            .into_iter()
            .filter(|&value| !stored.contains(&value) && self.cells.column(value).is_some())
            .collect_vec();
        let (bare, mut room) = (margins_size(&margins)?, room);
        loop {
            let mut more = margins.clone();
            if margins.holder(self.all(), &others).is_none() && bare < room {
                push(&mut more, self.chooser.counter.margin(self.all(), &others));
                if margins_size(&more)? > room {
                    more = self.chooser.grow(margins.clone(), 0, room, &self.step(0.05))?;
                }
            }
            let used = margins_size(&more)?;
            let synopsis =
                self.assemble(more, Draft::MaxEnt)?.calibrated(Truth::Cells(self.cells), &self.step(0.1))?;
            self.whole_bytes = file_size(&synopsis)?;
            if self.whole_bytes <= bytes || used == bare {
                return Ok((self.whole_bytes <= bytes).then_some(synopsis));
            }
            // The error bars of the columns that it lacks took more than was left for them.
            room = used.saturating_sub(self.whole_bytes - bytes + SLACK);
        }
    }

    /// The best model whose tables take at most `room`, without error bars, and those that it beat.
    fn best(&mut self, room: usize) -> Result<Synopsis> {
        let chosen = self.margins(usize::MAX, room, 0.3)?;
        let mut best = self.assemble(chosen.clone(), Draft::MaxEnt)?;
        let unlinked = Settings::default()
            .large_in(self.schema)
            .take(MOST_CLUSTERED)
            .filter(|&d| !self.unlinked(&chosen, d).is_empty());
        for dimension in unlinked.collect_vec() {
            if let Some(clustered) = self.clustered(dimension, &chosen, room)? {
                best = self.better(best, clustered)?;
            }
        }
        let finest = chosen.iter().map(Entry::dims).filter(|&dims| self.all().covers(dims)).unique();
        let exact_share: f64 =
            finest.map(|dims| self.inputs.workload.shares(dims, self.all().len())[0]).sum();
        // A profile for each of the finest members cannot match the levels of a cube that is mostly numbers and times.
        let ordered = self.all().iter().filter(|&d| self.schema.attributes(d).count() > 1).count();
        if exact_share < MOSTLY_EXACT
            && 3 * ordered <= self.all().len()
            && mixture::components(self.modelled(), room, self.inputs.limits.max_parameters) > 1
            && !self.trials.is_within_noise(&best, &self.step(0.1))?
            && let Some(mixed) = self.mixed(room)?
        {
            best = self.better(best, mixed)?;
        }
        Ok(best)
    }

    fn better(&self, holder: Synopsis, challenger: Synopsis) -> Result<Synopsis> {
        let wins = self.trials.beats(&challenger, &holder, &self.step(0.3))?;
        let (winner, loser) = if wins { (challenger, holder) } else { (holder, challenger) };
        Ok(listing(winner, loser.fit.search))
    }

    /// Clusters of a large dimension's members, beside the margins that leave room for them.
    /// Margins `alone` show how much those can use.
    fn clustered(&mut self, dimension: usize, alone: &MarginSet, room: usize) -> Result<Option<Synopsis>> {
        let [spare, used] = [room, margins_size(alone)?].map(|bytes| bytes - self.required_bytes);
        let mut bytes = spare - used.min(spare / MARGINS_PART);
        while let Some((count, guess)) = self.affordable_clusters(dimension, bytes) {
            let pairs = self.margins(2, room - guess, 0.05)?;
            let features = self.unlinked(&pairs, dimension).iter().collect_vec();
            if features.is_empty() {
                break;
            }
            let others = self.cells.shape.iter().sum::<usize>() - self.cells.shape[dimension];
            // The patterns, and the copy that coding them makes.
            let _memory =
                self.control.hold(2 * others * count * (1 + self.cells.values.len()) * size_of::<f64>())?;
            let tables = k_means::fit(self.modelled(), dimension, &features, count, &self.step(0.25))?;
            let draft = Draft::Clusters(tables.axis.clone(), tables.patterns(self.cells.unit()));
            let taken = draft.size(&self.cells.shape)?;
            if margins_size(&pairs)? + taken <= room {
                let margins = self.chooser.grow(pairs, usize::MAX, room - taken, &self.step(0.05))?;
                return self.assemble(margins, draft).map(Some);
            }
            bytes = (guess * guess / taken).min(guess).saturating_sub(1);
        }
        Ok(None)
    }

    /// The most clusters of a dimension's members that look like fitting `bytes`, and what they would take.
    fn affordable_clusters(&self, dimension: usize, bytes: usize) -> Option<(usize, usize)> {
        let cells = Some(self.modelled()).filter(|_| self.schema.shape.len() < Dims::CAPACITY)?;
        let (members, all) = (cells.shape[dimension], cells.shape.iter().sum::<usize>());
        let entries = (all - members) * (cells.count_columns() + cells.measures());
        let most = (USUAL_ENTRIES / members)
            .clamp(CLUSTERS[0], CLUSTERS[1])
            .min(MOST_ENTRIES / entries)
            .min(self.inputs.limits.max_parameters / all);
        let bits = |clusters: usize| {
            members as f64 * (clusters as f64).log2() + (entries * clusters) as f64 * BITS_PER_ENTRY
        };
        (2..=most)
            .rev()
            .map(|clusters| (clusters, (bits(clusters) / 8.0) as usize))
            .find(|&(_, guess)| guess <= bytes)
    }

    fn mixed(&mut self, room: usize) -> Result<Option<Synopsis>> {
        let pairs = self.margins(2, self.required_bytes + (room - self.required_bytes) / PAIRS_PART, 0.05)?;
        let left = room - margins_size(&pairs)?;
        let mut components = mixture::components(self.modelled(), left, self.inputs.limits.max_parameters);
        while components > 1 {
            // Rounding makes up for a small difference.
            let near = |mixture: &Mixture| mixture.components().abs_diff(components) <= components / 3;
            let mixture = match self.mixture.take().filter(near) {
                Some(mixture) => mixture,
                None => Mixture::fit(self.modelled(), components, self.seed, &self.step(0.5))?,
            };
            let mixture = self.mixture.insert(mixture);
            if let Some((model, taken)) = mixture.within(self.cells, left, self.control)? {
                let fit = mixture.assess(model, self.cells, self.control)?.map(Model::Nmf);
                let margins = self.chooser.grow(pairs, usize::MAX, room - taken, &self.step(0.05))?;
                return self.assemble(margins, Draft::Fitted(Box::new(fit))).map(Some);
            }
            components /= 3;
        }
        Ok(None)
    }

    /// The smallest model found whose error is at most `error`.
    fn reaching(&mut self, error: f64, smallest: Synopsis, least: usize) -> Result<Synopsis> {
        if error > 0.0 && self.trials.error_bound(&smallest, &self.step(0.05))? <= error {
            return Ok(smallest);
        }
        let tables = self.required_bytes;
        let mut spare = if error > 0.0 { FIRST_BYTES } else { usize::MAX };
        let (mut failed, mut best, mut bisections, mut search) = (0, None, 0, vec![]);
        while bisections <= BISECTIONS {
            if let Some(whole) = self.whole(least.saturating_add(spare))? {
                return Ok(whole);
            }
            let synopsis = self.best(tables + spare)?;
            search.extend(synopsis.fit.search.iter().cloned());
            if self.trials.error_bound(&synopsis, &self.step(0.05))? <= error {
                best = Some((spare, synopsis));
            } else {
                failed = spare;
            }
            bisections += usize::from(best.is_some());
            spare = best.as_ref().map_or(2 * spare, |(enough, _)| failed.midpoint(*enough));
        }
        let (_, best) = best.expect("only a model that is good enough starts the bisection");
        self.finish(listing(best, search), usize::MAX)
    }

    /// A model without error bars.
    fn assemble(&self, margins: MarginSet, draft: Draft) -> Result<Synopsis> {
        let mut synopsis = draft.assemble(self.totals.clone(), margins, self.saturated, self.control)?;
        synopsis.fit.name(describe(&synopsis, &self.budget.names)?);
        Ok(Synopsis { budget: Some(self.budget.clone()), ..synopsis })
    }
}

/// The model with `others` in its search too.
fn listing(mut synopsis: Synopsis, others: Vec<Candidate>) -> Synopsis {
    let others = others.into_iter().map(|other| Candidate { chosen: false, ..other });
    // Of equal candidates the last stays, which the chosen one is.
    let all = others.chain(std::mem::take(&mut synopsis.fit.search)).rev();
    synopsis.fit.search = all.unique_by(|other| (other.model.clone(), other.score.g2.to_bits())).collect();
    synopsis.fit.search.reverse();
    synopsis
}
