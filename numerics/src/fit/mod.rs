//! The most accurate model that fits a number of bytes, or the smallest that reaches an error.
//!
//! 1. The whole cube is stored if it fits.
//! 2. Otherwise `margins` spends the bytes on exact margins, and joins of them answer the rest.
//! 3. If a large dimension is left without some of its pairs, a second candidate has a `clustering` of its members.
//! 4. Unless the margins answer most queries exactly or nearly so, a third has the two-way margins and an NMF.
//! 5. The one with the lowest error on a random `workload` wins.
//! 6. To reach an error, the bytes double until it is met, and are then bisected.

mod budget;
mod choose_margins;
mod clustering;
mod mixture;
mod update;
mod workload;

use std::sync::Arc;

use itertools::Itertools;

pub(crate) use budget::{Budget, reclustered, shrunk, tidied};
use choose_margins::{Chosen, Pool};
use mixture::Mixture;
use workload::{WIDEST, Workload};

use crate::format::{MOST_POSSIBLE, SizeCounter};
use crate::models::clusters::{Clusters, large};
use crate::table::{Dims, formula, maximal};
use crate::{Candidate, Cells, Control, DEFAULT_SEED, Error, Fitted, Margin, Model, Result, Score, Synopsis};

/// The default spare bytes, unless the members need more: enough for each one's parent in a hierarchy.
const DEFAULT_BYTES: usize = 128 << 10;
const DEFAULT_BYTES_PER_MEMBER: usize = 2;
/// Clusters are tried for this many large dimensions, and leave up to one in this many of the spare bytes to margins.
const MOST_CLUSTERED: usize = 2;
const MARGINS_PART: usize = 4;
/// Few tables take less than two bits a cell, so a cube with more cells than that is not tried whole.
/// One that is too large for the codec to predict takes a byte a cell.
const CELLS_PER_BYTE: usize = 4;
/// An NMF is not tried if margins answer this share of the workload exactly.
const MOSTLY_EXACT: f64 = 2.0 / 3.0;
/// Beside an NMF, the two-way margins get at most one in this many of the spare bytes.
const PAIRS_PART: usize = 3;
/// The search for an error starts with this many spare bytes.
const FIRST_BYTES: usize = 2048;
const BISECTIONS: usize = 3;
/// Two calls on the same data may differ by this many bytes, in their text or by float rounding.
const SLACK: usize = 128;
/// A description lists at most this many margins.
const MOST_DESCRIBED: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Goal {
    /// 128 KiB more than the smallest file, or if that is more, 2 bytes for each member's facts and each of its sums.
    Default,
    /// The most bytes of the file.
    Bytes(usize),
    /// This many bytes more than the smallest file.
    Spare(usize),
    /// The largest mean error on the workload, of the counts and of each measure's average.
    Error(f64),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Options {
    pub goal: Goal,
    /// The dimensions of each margin that must be exact.
    pub exact: Vec<Vec<usize>>,
    pub seed: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { goal: Goal::Default, exact: vec![], seed: DEFAULT_SEED }
    }
}

/// Chooses a model and fits it. The dimensions' `names` go into its description, and the file has
/// `other_bytes` beside the model's.
pub fn fit(
    cells: &Cells,
    names: &[String],
    other_bytes: usize,
    options: &Options,
    control: &Control,
) -> Result<Synopsis> {
    validate(cells, options)?;
    let control = &control.part(1.0);
    // A source's name or time stamp should seldom change the model.
    let other_bytes = other_bytes.next_multiple_of(SLACK);
    let mut search = Search::new(cells, names, options, control)?;
    let smallest = search.smallest()?;
    let least = smallest.to_bytes()?.len();
    // The summary and the error bars, and room for a longer description.
    search.overhead = least.saturating_sub(search.required.meter.bytes()) + SLACK;
    let bytes = match options.goal {
        Goal::Default => least + default_spare(&cells.shape, cells.measures.len()),
        Goal::Spare(spare) => least.saturating_add(spare),
        Goal::Bytes(bytes) => bytes.saturating_sub(other_bytes),
        Goal::Error(error) => return search.reaching(error, smallest, least),
    };
    let allowance = Some(Budget { spare: bytes.saturating_sub(least), ..search.allowance.clone() });
    match search.within(bytes)? {
        Some(synopsis) => Ok(Synopsis { allowance, ..synopsis }),
        None if least <= bytes => Ok(Synopsis { allowance, ..smallest }),
        None => Err(Error::Invalid(format!(
            "max_bytes is too small for the members and the {} margins, which are always stored. Give \
             max_bytes => {} or more, or use fewer or coarser dimensions",
            if options.exact.is_empty() { "one-way" } else { "one-way and exact" },
            (least + other_bytes + SLACK).next_multiple_of(SLACK),
        ))),
    }
}

fn validate(cells: &Cells, options: &Options) -> Result<()> {
    cells.validate()?;
    let (width, most) = (cells.shape.len(), Dims::CAPACITY);
    if width > most {
        return Err(Error::TooLarge(format!(
            "cube_fit takes at most {most} dimensions, not {width}. nmf_fit takes more"
        )));
    }
    let problem = match options.goal {
        Goal::Error(error) if !(error >= 0.0 && error.is_finite()) => "max_error must be a number, 0 or more",
        _ if options.exact.iter().flatten().any(|&d| d >= width) => {
            "exact names a dimension that the cube lacks"
        }
        _ => return Ok(()),
    };
    Err(Error::Invalid(problem.into()))
}

/// Weights that are shares rather than counts still stand for a fact in each cell.
fn facts_per_weight(cells: usize, total: f64) -> f64 {
    (cells as f64 / total).max(1.0)
}

/// The bytes that are spent by default, beyond those of the smallest model.
fn default_spare(shape: &[usize], measures: usize) -> usize {
    DEFAULT_BYTES.max(DEFAULT_BYTES_PER_MEMBER * shape.iter().sum::<usize>() * (1 + measures))
}

/// The findings of a model that has none of its own, until [`Synopsis::assess_joins`] fills them in.
pub(crate) fn unassessed(model: Model) -> Fitted<Model> {
    let score = Score { parameters: 0.0, g2: f64::NAN };
    let (description, search) = Default::default();
    Fitted {
        model,
        description,
        score,
        nonzero_parameters: 0.0,
        log_likelihood: f64::NAN,
        converged: true,
        search,
    }
}

impl Synopsis {
    /// If joins answer for the cube, sets its fit's statistics to theirs, on cells of some `entropy`.
    pub(crate) fn assess_joins(&mut self, entropy: f64) -> Result<()> {
        if self.is_joined() {
            // Single cells come from the join over all dimensions.
            let join = self.join(Dims::of(0..self.shape.len()))?;
            let mut fit = join.model.clone().assessed(true);
            let g2 = 2.0 * (-self.facts * entropy - fit.log_likelihood);
            fit.score.g2 = if join.terms.len() == 1 || g2 < 0.0 { 0.0 } else { g2 };
            self.fit = fit.with(std::mem::replace(&mut self.fit.model, Model::Margins));
        }
        Ok(())
    }

    /// What `cube_fit` chose, in a few words.
    pub(crate) fn describe(&self, names: &[String]) -> String {
        let terms = maximal(self.margins.iter().map(Margin::dims));
        let margins = if terms.len() <= MOST_DESCRIBED {
            formula(&terms, names)
        } else {
            let widths = terms.iter().map(|term| term.len()).dedup_with_count();
            format!("margins: {}", widths.map(|(count, width)| format!("{count} {width}-way")).join(", "))
        };
        match (self.clusters(), self.fit.model.nmf()) {
            (Some(Clusters { axis, .. }), _) => {
                format!("{} clusters of {}; {margins}", axis.classes, names[axis.dimension])
            }
            (_, Some(nmf)) => format!("M = {}; {margins}", nmf.components()),
            _ => margins,
        }
    }
}

struct Search<'a> {
    cells: &'a Cells,
    /// The cells'.
    entropy: f64,
    seed: u64,
    control: &'a Control,
    pool: Pool<'a>,
    workload: Workload<'a>,
    /// The one-way margins and those asked for.
    required: Chosen,
    /// About what a model takes beside its tables.
    overhead: usize,
    mixture: Option<Mixture>,
    /// The exact cube is known to take at least this.
    whole_bytes: usize,
    /// Without a limit, which is its longest, so that the models' sizes leave room for it.
    allowance: Budget,
}

impl<'a> Search<'a> {
    fn new(cells: &'a Cells, names: &[String], options: &Options, control: &'a Control) -> Result<Self> {
        let pool = Pool::new(cells);
        let mut required =
            Chosen { margins: vec![], meter: SizeCounter::new(&cells.shape, cells.measures.len()) };
        let exact = maximal(options.exact.iter().map(|dimensions| Dims::of(dimensions.iter().copied())));
        let exact = exact.into_iter().rev().filter(|dims| dims.len() > 1);
        for dims in (0..cells.shape.len()).map(Dims::one).chain(exact) {
            control.check()?;
            required.add(Arc::new(pool.margin(dims)), usize::MAX)?;
        }
        let (seed, workload) = (options.seed, Workload::new(cells, options.seed));
        Ok(Self {
            cells,
            entropy: cells.entropy(),
            seed,
            control,
            pool,
            workload,
            required,
            overhead: 0,
            mixture: None,
            whole_bytes: cells.len() / if cells.len() > MOST_POSSIBLE { 1 } else { CELLS_PER_BYTE },
            allowance: Budget { spare: usize::MAX, exact: options.exact.clone(), names: names.to_vec() },
        })
    }

    /// The control for a step that takes about this `share` of the time left, since no one knows how many follow.
    fn step(&self, share: f64) -> Control {
        self.control.part(share * (1.0 - self.control.done()))
    }

    fn all(&self) -> Dims {
        Dims::of(0..self.cells.shape.len())
    }

    fn smallest(&self) -> Result<Synopsis> {
        self.assemble(&self.required.margins, unassessed(Model::Margins))?
            .calibrated(self.cells, &self.step(0.1))
    }

    /// The best model of at most `bytes`, unless not even the smallest is sure to fit.
    fn within(&mut self, bytes: usize) -> Result<Option<Synopsis>> {
        if let Some(whole) = self.whole(bytes)? {
            return Ok(Some(whole));
        }
        let mut room = bytes.saturating_sub(self.overhead + (bytes / 256).min(2 * SLACK));
        // Error bars and descriptions are only known at the end, so a draft may have to be made again.
        while room > self.required.meter.bytes() {
            let synopsis = self.best(room)?.calibrated(self.cells, &self.step(0.8))?;
            let size = synopsis.to_bytes()?.len();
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
        let pairs = self.pool.grow(self.required.clone(), 2, self.cells.len() / 8, &self.step(0.05))?;
        let mut margins = pairs.margins.clone();
        margins.extend((!pairs.covers(self.all())).then(|| Arc::new(self.pool.margin(self.all()))));
        let synopsis =
            self.assemble(&margins, unassessed(Model::Margins))?.calibrated(self.cells, &self.step(0.1))?;
        self.whole_bytes = synopsis.to_bytes()?.len();
        Ok((self.whole_bytes <= bytes).then_some(synopsis))
    }

    /// The best model whose tables take at most `room`, without error bars, and those that it beat.
    fn best(&mut self, room: usize) -> Result<Synopsis> {
        let chosen = self.pool.grow(self.required.clone(), WIDEST, room, &self.step(0.3))?;
        let mut best = self.assemble(&chosen.margins, unassessed(Model::Margins))?;
        let unlinked = large(&self.cells.shape)
            .take(MOST_CLUSTERED)
            .filter(|&d| !chosen.unlinked(d, self.all()).is_empty());
        for dimension in unlinked.collect_vec() {
            if let Some(clustered) = self.clustered(dimension, &chosen, room)? {
                best = self.better(best, clustered)?;
            }
        }
        if self.exact_share(&chosen) < MOSTLY_EXACT
            && mixture::components(self.cells, room) > 1
            && !self.workload.is_within_noise(&best, &self.step(0.1))?
            && let Some(mixed) = self.mixed(room)?
        {
            best = self.better(best, mixed)?;
        }
        Ok(best)
    }

    fn better(&self, holder: Synopsis, challenger: Synopsis) -> Result<Synopsis> {
        let wins = self.workload.beats(&challenger, &holder, &self.step(0.3))?;
        let (winner, loser) = if wins { (challenger, holder) } else { (holder, challenger) };
        Ok(listing(winner, loser.fit.search))
    }

    /// Clusters of a large dimension's members, beside the margins that leave room for them.
    /// Margins `alone` show how much those can use.
    fn clustered(&mut self, dimension: usize, alone: &Chosen, room: usize) -> Result<Option<Synopsis>> {
        let [spare, used] = [room, alone.meter.bytes()].map(|bytes| bytes - self.required.meter.bytes());
        let mut bytes = spare - used.min(spare / MARGINS_PART);
        while let Some((count, guess)) = clustering::affordable(self.cells, dimension, bytes) {
            let pairs = self.pool.grow(self.required.clone(), 2, room - guess, &self.step(0.05))?;
            let features = pairs.unlinked(dimension, self.all()).iter().collect_vec();
            if features.is_empty() {
                break;
            }
            let entries =
                self.cells.shape.iter().sum::<usize>() * count * (1 + 2 * self.cells.measures.len());
            // The model, and the copy that the meter makes.
            let _memory = self.control.hold(2 * entries * size_of::<f64>())?;
            let clusters = clustering::fit(self.cells, dimension, &features, count, &self.step(0.25))?;
            let nmf = clusters.to_nmf(&self.required.margins[dimension], mixture::unit(self.cells));
            let taken = pairs.meter.with_nmf(&nmf)?.bytes() - pairs.meter.bytes();
            if pairs.meter.bytes() + taken <= room {
                let margins = self.pool.grow(pairs, WIDEST, room - taken, &self.step(0.05))?.margins;
                return self.assemble(&margins, unassessed(Model::Nmf(nmf))).map(Some);
            }
            bytes = (guess * guess / taken).saturating_sub(1);
        }
        Ok(None)
    }

    /// The share of the workload that lies in chosen margins, not counting the parts of wide ones.
    fn exact_share(&self, chosen: &Chosen) -> f64 {
        let width = self.cells.shape.len();
        let sets = |size: usize| (0..size).map(|i| (width - i) as f64 / (i + 1) as f64).product::<f64>();
        chosen.dims().map(|dims| workload::share(dims.len(), width) / sets(dims.len())).sum()
    }

    fn mixed(&mut self, room: usize) -> Result<Option<Synopsis>> {
        let least = self.required.meter.bytes();
        let pairs = self.pool.grow(
            self.required.clone(),
            2,
            least + (room - least) / PAIRS_PART,
            &self.step(0.05),
        )?;
        let mut components = mixture::components(self.cells, room - pairs.meter.bytes());
        while components > 1 {
            // Rounding makes up for a small difference.
            let near = |mixture: &Mixture| mixture.components().abs_diff(components) <= components / 3;
            let mixture = match self.mixture.take().filter(near) {
                Some(mixture) => mixture,
                None => Mixture::fit(self.cells, components, self.seed, &self.step(0.5))?,
            };
            let mixture = self.mixture.insert(mixture);
            if let Some((model, meter)) = mixture.within(self.cells, &pairs.meter, room, self.control)? {
                let fit = mixture.assess(model, self.cells, self.control)?.map(Model::Nmf);
                let left = room - meter.bytes() + pairs.meter.bytes();
                let margins = self.pool.grow(pairs, WIDEST, left, &self.step(0.05))?.margins;
                return self.assemble(&margins, fit).map(Some);
            }
            components /= 3;
        }
        Ok(None)
    }

    /// The smallest model found whose error is at most `error`.
    fn reaching(&mut self, error: f64, smallest: Synopsis, least: usize) -> Result<Synopsis> {
        if error > 0.0 && self.workload.error_bound(&smallest, &self.step(0.05))? <= error {
            return Ok(smallest);
        }
        let tables = self.required.meter.bytes();
        let mut spare = if error > 0.0 { FIRST_BYTES } else { usize::MAX };
        let (mut failed, mut best, mut bisections, mut search) = (0, None, 0, vec![]);
        while bisections <= BISECTIONS {
            if let Some(whole) = self.whole(least.saturating_add(spare))? {
                return Ok(whole);
            }
            let synopsis = self.best(tables + spare)?;
            search.extend(synopsis.fit.search.iter().cloned());
            if self.workload.error_bound(&synopsis, &self.step(0.05))? <= error {
                best = Some((spare, synopsis));
            } else {
                failed = spare;
            }
            bisections += usize::from(best.is_some());
            spare = best.as_ref().map_or(2 * spare, |(enough, _)| failed.midpoint(*enough));
        }
        let (_, best) = best.expect("only a model that is good enough starts the bisection");
        listing(best, search).calibrated(self.cells, &self.step(1.0))
    }

    /// A model without error bars.
    fn assemble(&self, margins: &[Arc<Margin>], fit: Fitted<Model>) -> Result<Synopsis> {
        let margins = margins.iter().map(|margin| Margin::clone(margin)).collect();
        let mut synopsis = Synopsis {
            allowance: Some(self.allowance.clone()),
            ..Synopsis::uncalibrated(self.cells, margins, fit)
        };
        synopsis.assess_joins(self.entropy)?;
        synopsis.fit.name(synopsis.describe(&self.allowance.names));
        Ok(synopsis)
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
