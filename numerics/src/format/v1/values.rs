//! Reads a column of a margin as its differences from what the margin's known faces predict.
//!
//! 1. A few sweeps fit the column to the faces: facts as a product of factors, a measure's mean as a sum.
//! 2. Row by row, the fit is corrected by what is left of each face's cell. The last row of one is free.
//! 3. Whole multiples of a unit, such as cents, are stored as differences, and any other column bit for bit.

use itertools::{Itertools, izip};

use super::context_mixer::{Contexts, Kind, scale};
use super::decoder::Decoder;
use crate::Result;
use crate::base::error::require;
use crate::table::GroupIds;

const SWEEPS: usize = 3;
/// The weight of the newest row in the running size of the differences.
const RECENCY: f64 = 0.15;

/// The rows of a column, grouped by the cells of a known face, and each cell's total.
pub(super) struct Groups<'a> {
    pub keys: &'a GroupIds,
    pub totals: Vec<f64>,
}

/// Everything that predicts a column.
pub(super) struct Column<'a> {
    /// Which margin of the file this is, and which of its columns.
    pub place: [u64; 2],
    pub rows: usize,
    pub faces: Vec<Groups<'a>>,
    /// What a measure's column is proportional to; `None` for the facts.
    pub weights: Option<&'a [f64]>,
}

/// What the rows still to come hold of a face's cell.
#[derive(Clone, Copy, Default)]
struct Rest {
    rows: u32,
    observed: f64,
    fitted: f64,
    weight: f64,
}

impl Column<'_> {
    pub fn read(self, decoder: &mut Decoder) -> Result<Vec<f64>> {
        let units = decoder.plain_float()?;
        let units = (units > 0.0).then_some(units);
        let fitted = self.fit();
        let weight = |row: usize| self.weights.map_or(fitted[row], |weights| weights[row]);
        let mut rests = self.faces.iter().map(|face| face.rests(&fitted, weight)).collect_vec();
        let (mut coded, mut spread, mut last) = (Vec::with_capacity(self.rows), 1.0, 0);
        let [margin, column] = self.place;
        for (row, &fit) in fitted.iter().enumerate() {
            let own = izip!(&self.faces, &rests).map(|(face, rests)| rests[face.keys.of_row[row] as usize]);
            let (guess, room) = self.correct(fit, weight(row), own);
            let size = self.weights.map_or(guess, |_| weight(row));
            let (at, noise) = (scale(size), size.max(0.0).sqrt() + 0.5);
            let contexts = match (room, self.weights) {
                (None, _) => Contexts::new(Kind::Determined, [&[u64::from(guess > 0.0)]; 3]),
                (Some(room), None) => {
                    let usual = [scale(spread * noise), scale(size.min(4.0)), last];
                    Contexts::new(
                        Kind::Facts,
                        [&[margin, at], &usual, &[at, scale(room.min(8.0 * (size + 1.0)))]],
                    )
                }
                (Some(_), Some(_)) => {
                    let usual = [column, scale(spread * noise), u64::from(last % 2 == 0)];
                    Contexts::new(
                        Kind::Measure,
                        [&[margin, column, at / 2], &usual, &[column, scale(guess.abs())]],
                    )
                }
            };
            let x = match units {
                None => decoder.float(contexts, [0, 0])?,
                Some(_) if self.weights.is_none() && !decoder.flag(contexts.part(3)) => 0.0,
                Some(units) => {
                    let least = if self.weights.is_none() { 1 } else { i64::MIN };
                    let guess = ((guess * units).round() as i64).max(least);

                    guess.wrapping_add(decoder.signed(contexts)) as f64 / units
                }
            };
            if room.is_some() {
                spread += RECENCY * ((x - guess).abs() / noise - spread);
                last = 2 * u64::from(x == 0.0) + u64::from(x > guess);
            }
            for (face, rests) in izip!(&self.faces, &mut rests) {
                let rest = &mut rests[face.keys.of_row[row] as usize];
                rest.rows -= 1;
                rest.observed -= x;
                rest.fitted -= fit;
                rest.weight -= weight(row);
            }
            coded.push(x);
        }
        require(coded.iter().all(|x| x.is_finite()), "a number in its model is not finite").map(|()| coded)
    }

    /// Iterative proportional fitting for the facts, and backfitting for a measure.
    fn fit(&self) -> Vec<f64> {
        let mut fitted = vec![f64::from(self.weights.is_none()); self.rows];
        let sizes = |face: &Groups| self.weights.map_or(vec![], |weights| face.keys.sum(weights));
        // A measure that depends on one face alone is fitted exactly if that face comes first.
        let explained = |(face, sizes): &(&Groups, Vec<f64>)| -> f64 {
            izip!(&face.totals, sizes).filter(|(_, n)| **n > 0.0).map(|(total, n)| total * total / n).sum()
        };
        let mut faces = self.faces.iter().map(|face| (face, sizes(face))).collect_vec();
        faces.sort_by_cached_key(|face| std::cmp::Reverse(explained(face).max(0.0).abs().to_bits()));
        for (face, sizes) in faces.iter().cycle().take(SWEEPS * faces.len()) {
            let (sums, keys) = (face.keys.sum(&fitted), &face.keys.of_row);
            if let Some(weights) = self.weights {
                let shift = |(total, sum, &n)| if n > 0.0 { (total - sum) / n } else { 0.0 };
                let shifts: Vec<f64> = izip!(&face.totals, sums, sizes).map(shift).collect();
                izip!(&mut fitted, keys, weights).for_each(|(x, &key, n)| *x += shifts[key as usize] * n);
            } else {
                let ratios = izip!(&face.totals, sums).map(|(total, sum)| total / sum).collect_vec();
                izip!(&mut fitted, keys).for_each(|(x, &key)| *x *= ratios[key as usize]);
            }
        }
        fitted
    }

    /// A row's likeliest value; and the least that its faces have left, unless they determine it.
    fn correct(&self, fit: f64, weight: f64, rests: impl Iterator<Item = Rest>) -> (f64, Option<f64>) {
        let (mut guess, mut room, mut lightest) = (fit, f64::MAX, f64::MAX);
        for rest in rests {
            if rest.rows == 1 || self.weights.is_none() && rest.observed <= 0.0 {
                return (rest.observed, None);
            } else if self.weights.is_none() {
                room = room.min(rest.observed);
                guess *= rest.observed / rest.fitted.max(fit);
            } else if rest.weight < lightest && weight > 0.0 {
                lightest = rest.weight;
                guess = fit + (rest.observed - rest.fitted) * weight / rest.weight.max(weight);
            }
        }
        (guess.min(room), Some(room))
    }
}

impl Groups<'_> {
    fn rests(&self, fitted: &[f64], weight: impl Fn(usize) -> f64) -> Vec<Rest> {
        let mut rests =
            self.totals.iter().map(|&observed| Rest { observed, ..Rest::default() }).collect_vec();
        for (row, (&key, fit)) in izip!(&self.keys.of_row, fitted).enumerate() {
            let rest = &mut rests[key as usize];
            rest.rows += 1;
            rest.fitted += fit;
            rest.weight += weight(row);
        }
        rests
    }
}
