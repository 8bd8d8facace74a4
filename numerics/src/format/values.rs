//! Codes a column of a margin as its differences from what the margin's known faces predict.
//!
//! 1. A few sweeps rake the column to the faces: by scaling if it is never negative, and else by shifting.
//! 2. Row by row, the fit is corrected by what is left of each face's cell. The last row of one is free.
//! 3. Whole multiples of a unit, such as cents, are coded as differences, in a Golomb code whose step follows a
//!    running model of their size. Any other column is coded bit for bit.

use itertools::{Itertools, izip};

use super::coder::Coder;
use super::predictor::{Contexts, Kind, half_octaves, rough_ln};
use crate::Result;
use crate::base::error::require;
use crate::base::float::{UNITS_PER_ONE, exponent, ratio};
use crate::table::rake::{self, Target};
use crate::table::{Link, Value};

const SWEEPS: usize = 3;
/// Doubles hold every whole number up to here, with room to spare.
const LARGEST_WHOLE: f64 = 1e15;
/// The variance of the logarithm of a [`Factor`] at first: of the whole column's, of that of the rows of one size,
/// and of that of a face's cell. The column's gains the last with each row, and so follows the recent ones.
const VARIANCES: [f64; 4] = [0.5, 0.1, 0.05, 0.002];
/// A size's rows pull their centre from the guess as if this many had been right on it.
const UNBIASED_ROWS: f64 = 8.0;
/// A difference of more steps than this has the rest in a gamma code.
const UNARY_STEPS: u64 = 6;

/// Everything that predicts a column.
pub(super) struct Column<'a> {
    pub rows: usize,
    pub faces: Vec<Target<'a>>,
    /// What a measure's column is proportional to; `None` for the facts.
    pub weights: Option<&'a [f64]>,
}

/// One factor of the expected size of a difference.
#[derive(Clone, Copy)]
struct Factor {
    value: f64,
    variance: f64,
}

/// What the rows still to come hold of a face's cell.
#[derive(Clone, Copy)]
struct Rest {
    rows: u32,
    observed: f64,
    /// Their fit if the column is scaled, and else their weight.
    mass: f64,
    fitted: f64,
    spread: Factor,
}

/// What has been seen of the rows of about one size.
#[derive(Clone, Copy)]
struct Size {
    spread: Factor,
    rows: f64,
    bias: f64,
}

/// What the faces say of one row.
struct Forecast {
    guess: f64,
    is_determined: bool,
    /// The least that any face has left.
    room: f64,
    /// The row's greatest share of what a face has left.
    share: f64,
    spread: Factor,
}

/// How many of a column's unit make 1: a power of ten or of two in which all values are whole, if any.
pub(super) fn units(values: &[f64]) -> Option<f64> {
    let holds = |units: &f64| {
        values.iter().all(|&x| (x * units).round() / units == x && (x * units).abs() < LARGEST_WHOLE)
    };
    // Sums of single-precision values leave many of a double's bits unused.
    let binary = || {
        let last_bit = |x: &f64| exponent(*x) - 52 + i64::from(x.to_bits().trailing_zeros().min(52));
        let lowest = values.iter().filter(|&&x| x != 0.0).map(last_bit).min()?;
        Some(f64::from_bits(((1023 - lowest).clamp(1, 2046) as u64) << 52)).filter(holds)
    };
    UNITS_PER_ONE.into_iter().find(holds).or_else(binary)
}

/// The nearest whole number, without the library call that `round` is on some processors.
fn nearest(value: f64) -> i64 {
    (value + 0.5_f64.copysign(value)) as i64
}

/// Minima or maxima. Those of cells without values are infinite.
pub(super) fn extremes(
    coder: &mut Coder,
    kind: Value,
    facts: &[f64],
    given: Option<&[f64]>,
) -> Result<Vec<f64>> {
    let finite = given.map(|values| values.iter().copied().filter(|x| x.is_finite()).collect_vec());
    let (units, mut last) =
        (coder.plain_float(finite.and_then(|values| units(&values)).unwrap_or(0.0))?, 0.0);
    coder.forget(facts.len());
    let extreme = |(row, &facts): (usize, &f64)| {
        let (x, size) = (given.map_or(0.0, |values| values[row]), half_octaves(facts) / 2);
        let contexts = Contexts::new(Kind::Cell, [&[size], &[exponent(last)], &[size / 2, exponent(last)]]);
        if coder.decide(contexts, 0, -3.0, x.is_infinite()) {
            return Ok(if matches!(kind, Value::Min(_)) { f64::INFINITY } else { f64::NEG_INFINITY });
        }
        if !coder.decide(contexts, 1, -2.0, x == last) {
            last = if units > 0.0 {
                coder.signed(contexts.part(0), nearest(x * units)) as f64 / units
            } else {
                coder.float(contexts.part(1), [0, 0], x)?
            };
        }
        Ok(last)
    };
    facts.iter().enumerate().map(extreme).collect()
}

impl Column<'_> {
    pub fn code(mut self, coder: &mut Coder, given: Option<&[f64]>) -> Result<Vec<f64>> {
        let units = given.and_then(units);
        let units = if coder.decide(Contexts::plain(Kind::Determined), 0, 2.0, units == Some(1.0)) {
            1.0
        } else {
            coder.plain_float(units.unwrap_or(0.0))?
        };
        let scales =
            self.weights.is_none() || coder.choice(given.is_some_and(|values| Link::of(values).multiplies()));
        coder.forget(self.rows.min(256));
        let coded = if units > 0.0 {
            self.faces
                .iter_mut()
                .flat_map(|face| &mut face.totals)
                .for_each(|total| *total = nearest(*total * units) as f64);
            let given = given.map(|values| values.iter().map(|x| nearest(x * units)).collect_vec());
            let whole = self.whole_numbers(coder, scales, given.as_deref());
            whole.into_iter().map(|x| x as f64 / units).collect()
        } else {
            self.floats(coder, given)?
        };
        require(coded.iter().all(|x| x.is_finite()), "a number in its model is not finite").map(|()| coded)
    }

    fn weight(&self, row: usize) -> f64 {
        self.weights.map_or(1.0, |weights| weights[row])
    }

    /// The fit predicts only a float's exponent, and whether it is zero.
    fn floats(&mut self, coder: &mut Coder, given: Option<&[f64]>) -> Result<Vec<f64>> {
        let (fitted, mut last) = (self.fit(true), 0.0);
        let float = |(row, &fit): (usize, &f64)| {
            let contexts = Contexts::new(
                Kind::Cell,
                [&[half_octaves(fit) / 2], &[exponent(last)], &[half_octaves(self.weight(row))]],
            );
            last = coder.float(contexts, [0, 0], given.map_or(0.0, |values| values[row]))?;
            Ok(last)
        };
        fitted.iter().enumerate().map(float).collect()
    }

    fn whole_numbers(&mut self, coder: &mut Coder, scales: bool, given: Option<&[i64]>) -> Vec<i64> {
        let value = |row: usize| given.map_or(0, |values| values[row]);
        if self.faces.is_empty() && self.weights.is_none() {
            let mut sizes = [0; 2];
            let number = |row| {
                let contexts =
                    Contexts::new(Kind::Cell, [&[sizes[0] / 2], &sizes[..1], &[sizes[0] / 2, sizes[1] / 2]]);
                let x = coder.number(contexts, value(row) as u64) as i64;
                sizes = [half_octaves(x as f64), sizes[0]];
                x
            };
            return (0..self.rows).map(number).collect();
        }

        let mut fitted = self.fit(scales);
        if self.faces.is_empty() {
            let mean = ratio(
                (0..self.rows).map(|row| value(row) as f64).sum(),
                (0..self.rows).map(|row| self.weight(row)).sum(),
            );
            // A reader of damaged bytes goes on with any mean, and fails later.
            let mean = coder
                .plain_float(f64::from_bits(mean.clamp(f64::MIN, f64::MAX).to_bits() >> 42 << 42))
                .unwrap_or(0.0);
            fitted = (0..self.rows).map(|row| mean * self.weight(row)).collect();
        }
        let mean = |row: usize| ratio(value(row) as f64, self.weight(row));
        let misses = |(a, b, c)| {
            [(2.0 * mean(b) - mean(a) - mean(c)).abs(), (ratio(fitted[c], self.weight(c)) - mean(c)).abs()]
        };
        let wins = (0..self.rows)
            .tuple_windows()
            .map(misses)
            .map(|[trend, level]| if trend < level { 1 } else { -1 });
        let follows_trend = self.faces.is_empty() && coder.choice(wins.sum::<i64>() > 0);
        let (scales, mut means) = (scales && !follows_trend, [0.0; 2]);
        let masses = if scales { &fitted[..] } else { self.weights.unwrap_or(&fitted) };
        let errors = (0..self.rows).map(|row| (value(row) as f64 - fitted[row]).abs()).sum::<f64>();
        let usual = half_octaves(ratio(
            if follows_trend { errors / self.rows as f64 } else { errors },
            masses.iter().map(|mass| mass.abs().sqrt()).sum(),
        ))
        .clamp(-12, 200)
            / 2;
        let usual = coder.signed(Contexts::plain(Kind::Structure), usual).clamp(-6, 100);

        let factor = |place: usize| Factor { value: 1.0, variance: VARIANCES[place] };
        let mut overall = Factor { value: f64::from_bits(((1023 + usual) as u64) << 52), ..factor(0) };
        let mut sizes = [Size { spread: factor(1), rows: UNBIASED_ROWS, bias: 0.0 }; 128];
        let mut rests = self.faces.iter().map(|face| rests(face, &fitted, masses, factor(2))).collect_vec();
        let (mut coded, mut history) = (Vec::with_capacity(self.rows), 0);
        for (row, (&fit, &mass)) in izip!(&fitted, masses).enumerate() {
            // Members of a number or a time are in order, so their means may go on as they went.
            let fit = if follows_trend { (2.0 * means[0] - means[1]) * self.weight(row) } else { fit };
            let own =
                izip!(&self.faces, &rests).map(|(face, rests)| &rests[face.groups.of_row[row] as usize]);
            let forecast = Forecast::new(fit, mass, scales, own, overall);
            let (Forecast { guess, room, .. }, wanted) = (&forecast, value(row));
            let mut lesson = None;
            let x = if forecast.is_determined
                && coder.decide(
                    Contexts::plain(Kind::Determined),
                    (*guess == 0.0).into(),
                    4.0,
                    wanted == nearest(*guess),
                ) {
                nearest(*guess)
            } else {
                let at = half_octaves(if scales { *guess } else { mass }).clamp(-24, 103);
                let size = &mut sizes[(at + 24) as usize];
                let centre =
                    if scales { (guess + size.bias / size.rows).min(*room).max(1.0) } else { *guess };
                let noise =
                    (if scales { centre } else { mass.max(0.0) } * (1.0 - forecast.share).max(0.1)).sqrt();
                let spread = (forecast.spread.value * size.spread.value * noise).min(LARGEST_WHOLE) + 1e-3;
                let contexts = Contexts::new(
                    Kind::Cell,
                    [
                        &[at],
                        &[half_octaves(spread).min(4) / 2, half_octaves(spread / centre.abs()).clamp(-8, 4)],
                        &[history, at.clamp(-8, 8) / 4, half_octaves(room / guess).clamp(0, 8) / 2],
                    ],
                );
                let x = if !coder.decide(
                    contexts,
                    0,
                    if scales { 0.5 + 1.2 * rough_ln(*guess).clamp(-8.0, 5.0) } else { 3.0 },
                    wanted != 0,
                ) {
                    0
                } else if *room < LARGEST_WHOLE
                    && coder.decide(
                        contexts,
                        1,
                        1.0 + 2.0 * rough_ln(centre / room).max(-4.0) - rough_ln(*room) / 2.0,
                        wanted == *room as i64,
                    )
                {
                    *room as i64
                } else {
                    let x = difference(coder, contexts, centre, spread, scales, wanted);
                    // A step of stochastic gradient ascent on the likelihood of a Laplace distribution.
                    let surprise =
                        (((x.wrapping_sub(nearest(centre)) as f64).abs() + 0.02) / spread - 1.0).min(4.0);
                    let gain = 1.0 / (1.0 + forecast.spread.variance + size.spread.variance);
                    size.spread.learn(surprise, gain);
                    overall.learn(surprise, gain);
                    overall.variance += VARIANCES[3];
                    (size.rows, size.bias, lesson) =
                        (size.rows + 1.0, size.bias + (x as f64 - guess), Some((surprise, gain)));
                    x
                };
                history = history % 3 * 3 + i64::from(x != 0) + i64::from(x != 0 && x as f64 > *guess);
                x
            };
            for (face, rests) in izip!(&self.faces, &mut rests) {
                let rest = &mut rests[face.groups.of_row[row] as usize];
                (rest.rows, rest.observed) = (rest.rows - 1, rest.observed - x as f64);
                (rest.mass, rest.fitted) = (rest.mass - mass, rest.fitted - fit);
                lesson.inspect(|&(surprise, gain)| rest.spread.learn(surprise, gain));
            }
            if follows_trend && mass > 0.0 {
                means = [x as f64 / mass, if row == 0 { x as f64 / mass } else { means[0] }];
            }
            coded.push(x);
        }
        coded
    }

    fn fit(&mut self, scales: bool) -> Vec<f64> {
        let Some(weights) = self.weights else {
            let mut fitted = vec![1.0; self.rows];
            rake::scale(&mut fitted, &self.faces, SWEEPS);
            return fitted;
        };
        // A measure that depends on one face alone is fitted exactly if that face comes first.
        let explained = |face: &Target| {
            izip!(&face.totals, face.groups.sum(weights))
                .map(|(total, n)| ratio(total * total, n))
                .sum::<f64>()
        };
        self.faces.sort_by_cached_key(|face| std::cmp::Reverse(explained(face).max(0.0).abs().to_bits()));
        let mut fitted = if scales { weights.to_vec() } else { vec![0.0; self.rows] };
        if scales {
            rake::scale(&mut fitted, &self.faces, SWEEPS);
        } else {
            rake::shift(&mut fitted, weights, &self.faces, SWEEPS);
        }
        fitted
    }
}

impl Forecast {
    #[inline(always)]
    fn new<'a>(
        fit: f64,
        mass: f64,
        scales: bool,
        rests: impl Iterator<Item = &'a Rest>,
        spread: Factor,
    ) -> Self {
        let mut forecast =
            Self { guess: fit, is_determined: mass == 0.0, room: f64::MAX, share: 0.0, spread };
        for rest in rests {
            if rest.rows == 1 || scales && rest.observed <= 0.0 {
                return Self { guess: rest.observed, is_determined: true, room: f64::MAX, ..forecast };
            }
            let inverse = ratio(1.0, rest.mass.max(mass));
            if scales {
                forecast.room = forecast.room.min(rest.observed);
                forecast.guess *= rest.observed * inverse;
            } else if mass * inverse > forecast.share {
                forecast.guess = fit + (rest.observed - rest.fitted) * mass * inverse;
            }
            forecast.share = forecast.share.max(mass * inverse);
            forecast.spread.value *= rest.spread.value;
            forecast.spread.variance += rest.spread.variance;
        }
        Self { guess: forecast.room.min(forecast.guess), ..forecast }
    }
}

impl Factor {
    fn learn(&mut self, surprise: f64, gain: f64) {
        self.value *= 1.0 + self.variance * gain * surprise;
        self.variance -= self.variance * self.variance * gain;
    }
}

/// Codes a number that is about `spread` from `centre`: its side, its distance in steps, and its place in the step.
#[inline(always)]
fn difference(
    coder: &mut Coder,
    contexts: Contexts,
    centre: f64,
    spread: f64,
    positive: bool,
    value: i64,
) -> i64 {
    let (middle, shift) = (nearest(centre), (half_octaves(spread) / 2).clamp(0, 50) as u32);
    let (offset, lean) = (value.wrapping_sub(middle), (middle as f64 - 0.5 - centre).clamp(-1.0, 0.0));
    let below = !(positive && middle <= 1)
        && coder.decide(contexts, 2, (1.5 * lean / (spread + 0.1)) as f32, offset < 0);
    let distance = if below { !offset } else { offset } as u64;
    let prior = rough_ln(spread) - shift as f32 * std::f32::consts::LN_2;
    let further = |&step: &u64| {
        coder.decide(
            contexts,
            3 + 2 * step as u32 + u32::from(below),
            prior - 0.25 * step as f32,
            distance >> shift > step,
        )
    };
    let mut steps = (0..UNARY_STEPS).take_while(further).count() as u64;
    if steps == UNARY_STEPS {
        steps = steps.wrapping_add(
            coder.number(Contexts::plain(Kind::Precision), (distance >> shift).wrapping_sub(steps)),
        );
    }
    let distance = (steps << shift | coder.bits(shift, distance)) as i64;
    middle.wrapping_add(if below { !distance } else { distance })
}

fn rests(face: &Target, fitted: &[f64], masses: &[f64], spread: Factor) -> Vec<Rest> {
    let mut rests = face
        .totals
        .iter()
        .map(|&observed| Rest { rows: 0, observed, mass: 0.0, fitted: 0.0, spread })
        .collect_vec();
    for (&group, fit, mass) in izip!(&face.groups.of_row, fitted, masses) {
        let rest = &mut rests[group as usize];
        (rest.rows, rest.fitted, rest.mass) = (rest.rows + 1, rest.fitted + fit, rest.mass + mass);
    }
    rests
}
