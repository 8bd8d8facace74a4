//! The remedy for a mistyped name.

use itertools::Itertools;

/// Below this Jaro-Winkler similarity, a name is more likely another word than a slip.
const SIMILAR: f64 = 0.75;
const MOST_LISTED: usize = 20;

/// A sentence that offers the valid name nearest to `given`, or lists them if none is near.
pub(crate) fn hint<S: AsRef<str>>(given: &str, valid: impl IntoIterator<Item = S>) -> String {
    let valid = valid.into_iter().collect_vec();
    let valid = || valid.iter().map(S::as_ref);
    let given = given.to_lowercase();
    let similarity =
        |name: &str| strsim::jaro_winkler(&given, &name.trim_matches(['"', '\'']).to_lowercase());
    match valid().map(|name| (similarity(name), name)).max_by(|a, b| a.0.total_cmp(&b.0)) {
        None => "There are none.".to_string(),
        Some((similarity, name)) if similarity >= SIMILAR => format!("Did you mean {name}?"),
        Some(_) => {
            let more = if valid().count() > MOST_LISTED { ", …" } else { "." };
            format!("Choose from {}{more}", valid().take(MOST_LISTED).join(", "))
        }
    }
}
