//! What `cube_fit` makes of each column: a dimension, in bins or not, a measure, both, or nothing.
//!
//! Every member costs bytes in its one-way margin, which is always stored. So each choice here is a share of the
//! cube's budget.

use arrow::datatypes::{DataType, Field};

use super::survey::Profile;
use crate::ordered::bins::Bins;
use crate::ordered::histogram::{Bucket, Histogram};
use crate::ordered::keys::number;
use crate::ordered::levels::has_calendar;

/// A listed dimension keeps its values while they take this share of the budget, and so do all picked numbers together.
const VALUES_SHARE: f64 = 0.25;
/// A time, or a category that was picked, may take this share.
const COLUMN_SHARE: f64 = 1.0 / 3.0;
/// More bins than the upper limit add little to a number's accuracy, and time to every query.
const NUMBER_BINS: (f64, f64) = (16.0, 512.0);
const TIME_BINS: (f64, f64) = (16.0, 30_000.0);
/// A number with at most this many values is summed from its members, and needs no sums of its own.
const FEW_VALUES: f64 = 24.0;
/// A list of this many integers, such as states or carriers, is small enough to keep whole in any margin.
const FEW_CODES: usize = 64;
/// In a table this small, values that all differ do not make an identifier.
const FEW_ROWS: f64 = 50.0;
/// The last words of the names of numbers that only label things.
const LABELS: [&str; 8] = ["id", "key", "code", "zip", "zipcode", "no", "number", "uuid"];

/// A cube's budget, and what shares it.
pub(super) struct Budget {
    pub bytes: f64,
    pub measures: usize,
    /// The ordered dimensions that may be put in bins.
    pub numbers: usize,
    pub times: usize,
}

impl Budget {
    /// Enough buckets to tell whether any column's values fit.
    pub fn buckets(bytes: f64) -> usize {
        (bytes * VALUES_SHARE / 8.0).clamp(4096.0, 1e6) as usize
    }

    /// How many members fit a share, if each one's value takes `own` bytes beside its count and sums.
    fn members(&self, share: f64, own: f64) -> f64 {
        self.bytes * share / (own + 2.0 + 4.0 * self.measures as f64)
    }

    pub fn most_bins(&self, data_type: &DataType) -> usize {
        let ((least, most), bins) = match has_calendar(data_type) {
            true => (TIME_BINS, self.members(COLUMN_SHARE / self.times.max(1) as f64, 0.0)),
            false => (NUMBER_BINS, self.members(VALUES_SHARE / self.numbers.max(1) as f64, 2.0)),
        };
        bins.clamp(least, most) as usize
    }

    /// A dimension's bins, unless it keeps every value.
    pub fn bins(&self, data_type: &DataType, profile: &Profile, is_listed: bool) -> Option<Bins> {
        let histogram = profile.histogram.as_ref().filter(|_| may_be_binned(data_type, is_listed))?;
        let kept = match is_listed || has_calendar(data_type) {
            true => self.members(VALUES_SHARE, 6.0),
            // Bins that were hardly fewer than the values would save little, and blur those that queries name.
            false => 2.0 * self.members(VALUES_SHARE / self.numbers.max(1) as f64, 2.0),
        };
        let fits = histogram.distinct().is_some_and(|distinct| distinct as f64 <= kept.max(NUMBER_BINS.0));
        (!fits).then(|| Bins::new(&histogram.buckets(), self.most_bins(data_type), data_type))
    }

    /// Why a column that was not listed is no dimension.
    pub fn left_out(&self, field: &Field, profile: &Profile) -> Option<String> {
        let distinct = profile.distinct();
        let is_unique = |share: f64| profile.values > FEW_ROWS && distinct >= share * profile.values;
        let buckets = profile.histogram.as_ref().map(Histogram::buckets).unwrap_or_default();
        let span =
            buckets.iter().copied().reduce(Bucket::with).map_or(0.0, |all| all.high.abs_diff(all.low) as f64);
        if field.data_type().is_integer() && is_unique(0.9) && span <= 4.0 * profile.values {
            return Some("an identifier".to_string());
        }
        if profile.histogram.is_some() && !is_label(field) {
            return None;
        }
        // Text compresses to about half.
        let own = 2.0 + profile.text_bytes / profile.values.max(1.0) / 2.0;
        match (is_unique(0.5), distinct > self.members(COLUMN_SHARE, own)) {
            (true, _) => Some("an identifier or free text".to_string()),
            (_, true) => Some(format!("about {distinct:.0} values, too many for max_bytes")),
            _ => None,
        }
    }
}

/// A listed integer or date keeps every value, because people group by those.
pub(super) fn may_be_binned(data_type: &DataType, is_listed: bool) -> bool {
    data_type.is_floating()
        || data_type.is_decimal()
        || matches!(data_type, DataType::Timestamp(..))
        || (!is_listed && !has_calendar(data_type))
}

/// Whether a number's name says that it is one of a list, as in `store_id` and `storeId`.
pub(super) fn is_label(field: &Field) -> bool {
    let name = field.name();
    let start = name
        .rfind(|c: char| !c.is_alphanumeric())
        .map_or(0, |sign| sign + name[sign..].chars().next().map_or(0, char::len_utf8));
    field.data_type().is_integer()
        && (LABELS.iter().any(|label| name[start..].eq_ignore_ascii_case(label)) || name.ends_with("Id"))
}

/// Whether a number's neighbouring values may have nothing in common, so that ranges of them would blur it.
pub(super) fn may_be_codes(field: &Field, members: usize) -> bool {
    is_label(field) || (field.data_type().is_integer() && members <= FEW_CODES)
}

/// Whether a dimension is also worth sums of its own, and can have them.
pub(super) fn suits_measure(field: &Field, profile: &Profile) -> bool {
    let (Some(histogram), data_type) = (&profile.histogram, field.data_type()) else { return false };
    let size = |bucket: &Bucket| {
        bucket.count * (number(bucket.low, data_type).abs() + number(bucket.high, data_type).abs())
    };
    let most = if data_type.is_integer() { i64::MAX as f64 } else { 1e150 };
    data_type.is_numeric()
        && !is_label(field)
        && profile.distinct() > FEW_VALUES
        && histogram.buckets().iter().map(size).sum::<f64>() < most
}
