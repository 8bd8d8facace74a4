//! Where to cut a line of numbers into bins.
//!
//! Bins of equal counts leave the tails in two wide bins, and bins of equal widths waste most on them. So a bin's
//! share is mostly its count, and partly the root of its density, which is what least error in the values asks for.
//! Each cut then moves to the roundest number nearby, because that is where people filter.

use arrow::datatypes::DataType;
use itertools::Itertools;

use super::histogram::Bucket;
use super::keys::{key_of, number};

/// The part of a bin's share that comes from the density.
const BY_DENSITY: f64 = 0.3;
/// How far a cut may move, in bins.
const LEEWAY: f64 = 0.4;

/// The first keys of about `bins` bins, but for the lowest. Infinities, NaN and values with more than a bin's
/// share of the rows get bins of their own.
pub(super) fn cut_points(buckets: &[Bucket], bins: usize, data_type: &DataType) -> Vec<i64> {
    let at = |key: i64| number(key, data_type);
    let (finite, others): (Vec<Bucket>, Vec<Bucket>) =
        buckets.iter().partition(|b| at(b.low).is_finite() && at(b.high).is_finite());
    let mut cuts = others.iter().flat_map(|bucket| [bucket.low, bucket.high]).flat_map(around).collect_vec();

    let total: f64 = finite.iter().map(|bucket| bucket.count).sum();
    let is_heavy = |bucket: &Bucket| bucket.count > total / bins as f64;
    let (heavy, light): (Vec<Bucket>, Vec<Bucket>) =
        finite.iter().partition(|b| is_heavy(b) && b.low == b.high);
    cuts.extend(heavy.iter().flat_map(|bucket| around(bucket.low)));

    let reach = |index: usize| {
        at(light[(index + 1).min(light.len() - 1)].high) / 2.0 - at(light[index.saturating_sub(1)].low) / 2.0
    };
    let roots = (0..light.len()).map(|index| light[index].count.sqrt() * reach(index).sqrt()).collect_vec();
    let (count, root) = (
        light.iter().map(|bucket| bucket.count).sum::<f64>(),
        roots.iter().sum::<f64>().max(f64::MIN_POSITIVE),
    );
    let shares = light
        .iter()
        .zip(&roots)
        .map(|(bucket, own)| (1.0 - BY_DENSITY) * bucket.count / count + BY_DENSITY * own / root);
    let ends = shares.scan(0.0, |sum, share| Some(*sum + share).inspect(|next| *sum = *next)).collect_vec();
    // The gap after a bucket, at or just past a share of the line.
    let gap = |share: f64| ends.partition_point(|&end| end < share).min(light.len().saturating_sub(2));
    let bins = bins.saturating_sub(heavy.len()).max(2);
    for bin in (1..bins).filter(|_| light.len() > 1) {
        let [first, last] = [-LEEWAY, LEEWAY].map(|leeway| gap((bin as f64 + leeway) / bins as f64));
        cuts.push(roundest(light[first].high + 1, light[last + 1].low, data_type));
    }
    cuts.into_iter().sorted().dedup().collect()
}

/// The cuts that give one key a bin of its own.
pub(super) fn around(key: i64) -> [i64; 2] {
    [key, key.saturating_add(1)]
}

/// The key from `low` to `high` whose number has the fewest digits, with 5 as half a digit.
pub(super) fn roundest(low: i64, high: i64, data_type: &DataType) -> i64 {
    let (from, to) = (number(low, data_type), number(high, data_type));
    let top = from.abs().max(to.abs()).log10().ceil().clamp(-290.0, 300.0) as i32;
    let steps = (top - 17..=top).rev().flat_map(|exponent| [(10.0, exponent), (5.0, exponent)]);
    let multiples = steps.map(|(digit, exponent): (f64, i32)| {
        // Dividing by a power of ten gives the same float as reading the decimal does.
        let (times, per) = (10_f64.powi(exponent.max(0)), 10_f64.powi((-exponent).max(0)));
        (from * per / times / digit).ceil() * digit * times / per + 0.0
    });
    multiples
        .map(|multiple| key_of(multiple, data_type))
        .find(|key| (low..=high).contains(key))
        .unwrap_or(high)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_are_round_and_keep_a_point_mass_apart() {
        let bucket = |key| Bucket { low: key, high: key, count: if key == 37 { 900.0 } else { 1.0 } };
        let cuts = cut_points(&(0..1000).map(bucket).collect_vec(), 5, &DataType::Int64);
        assert_eq!(cuts, [37, 38, 200, 500, 700]);

        let [low, high] = [0.2301, 0.3107].map(|x| key_of(x, &DataType::Float64));
        assert_eq!(number(roundest(low, high, &DataType::Float64), &DataType::Float64), 0.3);
    }
}
