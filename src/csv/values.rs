//! Numbers and dates as people write them, respelled as Arrow reads them.

use std::borrow::Cow;

use chrono::{Datelike, NaiveDate, NaiveTime};

/// How R, spreadsheets and databases write a missing value. In a column of text, these are words like any other.
pub(super) const MISSING: [&str; 7] = ["NA", "N/A", "n/a", "#N/A", "NULL", "null", "\\N"];
/// Besides whichever of the point and the comma is not the decimal mark.
const THOUSANDS_SEPARATORS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

const PLAIN_DATES: [&str; 8] =
    ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y"];
const DAY_FIRST_DATES: [&str; 2] = ["%d/%m/%Y", "%d-%m-%Y"];
const MONTH_FIRST_DATES: [&str; 2] = ["%m/%d/%Y", "%m-%d-%Y"];
const TIMES: [&str; 4] = ["%I:%M:%S %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];

/// A text as read by two rival conventions, such as day first and month first.
#[derive(Debug, PartialEq)]
pub(super) enum Reading<'a> {
    /// It fits both alike.
    Plain(Cow<'a, str>),
    /// It fits only one. The flag says whether that is the first.
    Only(bool, String),
    /// It fits both, as different values.
    Either(String, String),
    Neither,
}

impl<'a> Reading<'a> {
    fn of(first: Option<String>, second: Option<String>) -> Self {
        match (first, second) {
            (Some(first), Some(second)) if first == second => Self::Plain(first.into()),
            (Some(first), Some(second)) => Self::Either(first, second),
            (Some(first), None) => Self::Only(true, first),
            (None, Some(second)) => Self::Only(false, second),
            (None, None) => Self::Neither,
        }
    }

    /// Keeps to one convention, if it is known whether the first holds.
    pub fn given(self, is_first: Option<bool>) -> Self {
        match (self, is_first) {
            (Self::Only(fits, _), Some(is_first)) if fits != is_first => Self::Neither,
            (Self::Either(first, _), Some(true)) => Self::Only(true, first),
            (Self::Either(_, second), Some(false)) => Self::Only(false, second),
            (reading, _) => reading,
        }
    }

    pub fn value(self) -> Option<Cow<'a, str>> {
        match self {
            Self::Plain(value) => Some(value),
            Self::Only(_, value) => Some(value.into()),
            Self::Either(..) | Self::Neither => None,
        }
    }
}

/// Which of two conventions the texts so far have shown.
#[derive(Clone, Copy, Default)]
pub(super) struct Evidence {
    pub first: bool,
    pub second: bool,
    pub is_needed: bool,
}

impl Evidence {
    pub fn add(&mut self, reading: &Reading) {
        self.first |= matches!(reading, Reading::Only(true, _));
        self.second |= matches!(reading, Reading::Only(false, _));
        self.is_needed |= matches!(reading, Reading::Either(..));
    }

    pub fn is_first(self) -> Option<bool> {
        (self.first != self.second).then_some(self.first)
    }
}

/// With a decimal point, and with a decimal comma.
pub(super) fn number(text: &str) -> Reading<'_> {
    if !text.contains(['.', ',']) && text.parse::<f64>().is_ok() {
        return Reading::Plain(text.into());
    }
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-−.,".contains(first)) {
        return Reading::Neither;
    }
    Reading::of(plain_number(text, '.', ','), plain_number(text, ',', '.'))
}

fn plain_number(text: &str, decimal: char, thousands: char) -> Option<String> {
    let unsigned = text.strip_prefix(['-', '−']);
    let (mut plain, text) =
        (String::from(if unsigned.is_some() { "-" } else { "" }), unsigned.unwrap_or(text));
    let (whole, fraction) =
        text.split_once(decimal).map_or((text, None), |(whole, rest)| (whole, Some(rest)));
    let mut groups = whole.split(|c| c == thousands || THOUSANDS_SEPARATORS.contains(&c));
    let leading = groups.next()?;
    plain.push_str(leading);
    for group in groups {
        let is_leading = (1..=3).contains(&leading.len()) && !leading.starts_with('0');
        if !is_leading || group.len() != 3 || !group.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        plain.push_str(group);
    }
    plain.extend(fraction.into_iter().flat_map(|fraction| [".", fraction]));
    plain.parse::<f64>().is_ok().then_some(plain)
}

/// Whether a number would lose something that may tell codes apart, as 007 or a telephone's +44… would.
pub(super) fn is_code(text: &str) -> bool {
    match text.as_bytes() {
        [b'+', digits @ ..] => digits.len() > 7 && digits.iter().all(u8::is_ascii_digit),
        start => matches!(start, [b'0', b'0'..=b'9', ..]),
    }
}

/// The start of a value, for a message.
pub(super) fn quoted(value: &str) -> String {
    format!("{:?}", format!("{value:.60}"))
}

/// A date with or without a time, in ISO 8601: with the day first, and with the month first.
pub(super) fn moment(text: &str) -> Reading<'_> {
    if let [_, _, _, _, b'-', _, _, b'-', _, _, time @ ..] = text.as_bytes()
        && matches!(
            time,
            [] | [_, _, _, b':', _, _, b':', _, _]
                | [_, _, _, b':', _, _, b':', _, _, b'.' | b'Z' | b'+' | b'-', ..]
        )
    {
        return Reading::Plain(text.into());
    }
    match iso_moment(text, &PLAIN_DATES) {
        Some(plain) => Reading::Plain(plain.into()),
        None => Reading::of(iso_moment(text, &DAY_FIRST_DATES), iso_moment(text, &MONTH_FIRST_DATES)),
    }
}

fn iso_moment(text: &str, formats: &[&str]) -> Option<String> {
    let mut dates = formats.iter().filter_map(|format| NaiveDate::parse_and_remainder(text, format).ok());
    // A year of two digits names no century.
    let (date, rest) = dates.find(|(date, _)| date.year() >= 1000)?;
    if rest.is_empty() {
        return Some(date.to_string());
    }
    let rest = rest.strip_prefix(['T', ' '])?;
    let (time, zone) = TIMES.iter().find_map(|format| NaiveTime::parse_and_remainder(rest, format).ok())?;
    Some(format!("{date}T{time}{zone}"))
}

/// The digits of a second's fraction in an ISO 8601 text, or `None` if it has no time.
pub(super) fn second_digits(moment: &str) -> Option<usize> {
    let fraction = moment.get("0000-00-00T00:00:00".len()..)?.strip_prefix('.').unwrap_or_default();
    Some(fraction.bytes().take_while(u8::is_ascii_digit).count())
}
