//! The finest bins of a column whose values are too many to keep.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array};
use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::functions::datetime::date_trunc;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::cut_points::{around, cut_points, roundest};
use super::histogram::Bucket;
use super::keys::{from_keys, key_of, number, ticks_per_second, to_keys};

/// One of the calendar's grains.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Period {
    pub name: &'static str,
    usual_seconds: i64,
}

impl Period {
    pub const HOUR: Self = Self { name: "hour", usual_seconds: 3600 };
    pub const DAY: Self = Self { name: "day", usual_seconds: 86_400 };
    pub const MONTH: Self = Self { name: "month", usual_seconds: 2_629_746 };
    pub const YEAR: Self = Self { name: "year", usual_seconds: 31_556_952 };
    pub const ALL: [Self; 6] = [
        Self { name: "second", usual_seconds: 1 },
        Self { name: "minute", usual_seconds: 60 },
        Self::HOUR,
        Self::DAY,
        Self::MONTH,
        Self::YEAR,
    ];
}

/// Every query sorts all the bins of its dimensions, which at this many takes tens of milliseconds.
const MOST_PERIODS: usize = 1_000_000;
/// A bucket with this share of the rows likely holds a point mass, and that is likely its roundest value.
const HEAVY_BUCKET: f64 = 0.02;

/// The first key of each bin, in ascending order. The first bin starts at the least key of all.
/// With none, each key is a bin.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Bins(Vec<i64>);

impl Bins {
    /// About `most` bins for a histogram. Its least and greatest values get bins of their own, which keeps them exact.
    pub fn new(buckets: &[Bucket], most: usize, data_type: &DataType) -> Self {
        let mut points = ends(buckets, data_type);
        let cuts = calendar(buckets, &Period::ALL, most, data_type).unwrap_or_else(|| {
            let total: f64 = buckets.iter().map(|bucket| bucket.count).sum();
            let heavy = buckets.iter().filter(|bucket| bucket.count > HEAVY_BUCKET * total);
            points.extend(heavy.map(|bucket| roundest(bucket.low, bucket.high, data_type)));
            points.extend([0.0, -0.0].map(|zero| key_of(zero, data_type)));
            cut_points(buckets, most, data_type)
        });
        Self::of_cuts(cuts.into_iter().chain(points.into_iter().flat_map(around)))
    }

    /// A bin for each period of a column of times, and one for its least and for its greatest value.
    pub fn of_period(buckets: &[Bucket], period: Period, column: &Field) -> Result<Self> {
        let Some(cuts) = calendar(buckets, &[period], MOST_PERIODS, column.data_type()) else {
            return exec_err!(
                "{} spans more than {MOST_PERIODS} {}s. Give it a longer period",
                column.name(),
                period.name
            );
        };
        Ok(Self::of_cuts(
            cuts.into_iter().chain(ends(buckets, column.data_type()).into_iter().flat_map(around)),
        ))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn of_each_value() -> Self {
        Self(vec![])
    }

    fn of_cuts(cuts: impl Iterator<Item = i64>) -> Self {
        Self(cuts.chain([i64::MIN]).sorted().dedup().collect())
    }

    /// These bins, in the gaps that the `earlier` ones leave. Each of those is its least and its greatest key.
    pub fn between(self, earlier: &[(i64, i64)]) -> Self {
        let earlier = earlier.iter().copied().sorted().collect_vec();
        let is_inside = |cut: &i64| {
            earlier[..earlier.partition_point(|(low, _)| low < cut)]
                .last()
                .is_some_and(|(_, high)| cut <= high)
        };
        let kept = earlier.iter().flat_map(|&(low, high)| [low, high.saturating_add(1)]);
        Self::of_cuts(self.0.into_iter().filter(|cut| !is_inside(cut)).chain(kept))
    }

    /// The least and the greatest key of the bin that holds this one.
    fn holding(&self, key: i64) -> (i64, i64) {
        if self.0.is_empty() {
            return (key, key);
        }
        let next = self.0.partition_point(|&start| start <= key);
        (
            self.0[..next].last().copied().unwrap_or(i64::MIN),
            self.0.get(next).map_or(i64::MAX, |start| start - 1),
        )
    }

    /// The least value of the bins that have these first keys, and the greatest unless each is one value.
    pub fn ends(&self, starts: &ArrayRef, data_type: &DataType) -> Result<(ArrayRef, Option<ArrayRef>)> {
        let starts = to_keys(starts)?;
        let highest =
            (!self.0.is_empty()).then(|| from_keys(&starts.unary(|key| self.holding(key).1), data_type));
        Ok((from_keys(&starts, data_type)?, highest.transpose()?))
    }

    /// The function that gives the first key of a value's bin.
    pub fn udf(self) -> ScalarUDF {
        BinOf { bins: self, signature: Signature::any(1, Volatility::Immutable) }.into()
    }
}

/// The least and the greatest key that is finite.
fn ends(buckets: &[Bucket], data_type: &DataType) -> Vec<i64> {
    let keys = buckets.iter().flat_map(|bucket| [bucket.low, bucket.high]);
    let ends = keys.filter(|&key| number(key, data_type).is_finite()).minmax().into_option();
    ends.into_iter().flat_map(<[i64; 2]>::from).collect()
}

/// The starts of the periods that hold a column's times, at the first of the `grains` that has at most `most`.
fn calendar(buckets: &[Bucket], grains: &[Period], most: usize, data_type: &DataType) -> Option<Vec<i64>> {
    let unit = match data_type {
        DataType::Timestamp(unit, _) => unit,
        DataType::Date64 => {
            return calendar(buckets, grains, most, &DataType::Timestamp(TimeUnit::Millisecond, None));
        }
        DataType::Date32 => {
            let day = Period::DAY.usual_seconds;
            let in_seconds =
                buckets.iter().map(|own| Bucket { low: own.low * day, high: own.high * day, ..*own });
            let starts = calendar(
                &in_seconds.collect_vec(),
                grains,
                most,
                &DataType::Timestamp(TimeUnit::Second, None),
            )?;
            return Some(starts.into_iter().map(|second| second.div_euclid(day)).collect());
        }
        _ => return None,
    };
    let runs = |ticks: i64| {
        let periods =
            buckets.iter().map(move |bucket| (bucket.low.div_euclid(ticks), bucket.high.div_euclid(ticks)));
        periods.coalesce(|a, b| if b.0 <= a.1.saturating_add(1) { Ok((a.0, b.1)) } else { Err((a, b)) })
    };
    let mut grains = grains.iter().map(|own| (own.name, own.usual_seconds * ticks_per_second(unit)));
    let fits = |&(_, ticks): &(&str, i64)| {
        runs(ticks).map(|(a, b)| b.abs_diff(a) as f64 + 1.0).sum::<f64>() <= most as f64
    };
    let (grain, ticks) = grains.find(fits)?;
    // Periods differ in length, and start at local times. Two instants to the usual period find them all.
    let halves = runs(ticks)
        .flat_map(|(first, last)| first.saturating_mul(2)..=last.saturating_mul(2).saturating_add(5));
    let instants = halves.filter_map(|half| i64::try_from(i128::from(half) * i128::from(ticks) / 2).ok());
    let instants = from_keys(&Int64Array::from_iter_values(instants), data_type).ok()?;
    let field = |data_type: &DataType| Arc::new(Field::new("value", data_type.clone(), true));
    let starts = date_trunc().invoke_with_args(ScalarFunctionArgs {
        number_rows: instants.len(),
        args: vec![ColumnarValue::Scalar(ScalarValue::from(grain)), ColumnarValue::Array(instants)],
        arg_fields: vec![field(&DataType::Utf8), field(data_type)],
        return_field: field(data_type),
        config_options: Arc::new(ConfigOptions::default()),
    });
    Some(to_keys(&starts.ok()?.into_array(1).ok()?).ok()?.iter().flatten().collect())
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct BinOf {
    pub bins: Bins,
    signature: Signature,
}

impl BinOf {
    pub const NAME: &str = "bin_of";
}

impl ScalarUDFImpl for BinOf {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Int64)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        // Rows often come in order of time, and then share the bin of the one before.
        let last = std::cell::Cell::new((0, -1));
        let start = |key: i64| {
            if !(last.get().0..=last.get().1).contains(&key) {
                last.set(self.bins.holding(key));
            }
            last.get().0
        };
        let starts: Int64Array = to_keys(&args.args[0].to_array(args.number_rows)?)?.unary(start);
        Ok(ColumnarValue::Array(Arc::new(starts)))
    }
}
