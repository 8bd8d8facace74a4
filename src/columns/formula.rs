//! The formula of a hierarchical model, such as `qi*size*ussx, qi*duality`.
//!
//! Terms are separated by `,` or `+`, and a term's dimensions by `*` or `:`. A name in double quotes
//! is exact, and may hold those signs. Any other may also differ from its column in letter case.

use itertools::Itertools;

use crate::util::quote::quoted_name;
use crate::util::suggest::hint;

const SIGNS: [char; 7] = [',', '+', '*', ':', '"', '{', '}'];

/// A dimension's name as a formula spells it.
pub(crate) fn spelled(name: &str) -> String {
    let plain = !name.is_empty() && !name.contains(SIGNS) && name.trim() == name;
    if plain { name.to_string() } else { quoted_name(name) }
}

/// Each term's dimensions, as positions in `names`.
pub(crate) fn parse(formula: &str, names: &[&str]) -> Result<Vec<Vec<usize>>, String> {
    let formula = formula.trim();
    let formula = formula.strip_prefix('{').and_then(|inner| inner.strip_suffix('}')).unwrap_or(formula);
    if formula.matches('"').count() % 2 == 1 {
        return Err("the formula has a \" that is not closed".to_string());
    }
    let term = |term| split(term, ['*', ':']).map(|name| find_name(name.trim(), names, "in dims")).collect();
    split(formula, [',', '+']).map(term).collect()
}

/// Splits at the signs that are outside double quotes.
fn split(text: &str, signs: [char; 2]) -> impl Iterator<Item = &str> {
    let mut quoted = false;
    text.split(move |c| {
        quoted ^= c == '"';
        !quoted && signs.contains(&c)
    })
}

/// The position of a formula's word among `names`. The error says that it is not `what` they are.
pub(crate) fn find_name(written: &str, names: &[&str], what: &str) -> Result<usize, String> {
    if written.is_empty() {
        return Err("the formula lacks a name beside a sign. Write it as 'a*b, a*c'".to_string());
    }
    let quoted = written.strip_prefix('"').and_then(|inner| inner.strip_suffix('"'));
    let exactly = quoted.map_or_else(|| written.to_string(), |inner| inner.replace("\"\"", "\""));
    let in_any_case = || {
        let lowercase = written.to_lowercase();
        names.iter().positions(|name| quoted.is_none() && name.to_lowercase() == lowercase).exactly_one().ok()
    };
    names.iter().position(|name| *name == exactly).or_else(in_any_case).ok_or_else(|| {
        let hint = hint(written, names.iter().map(|name| spelled(name)));
        format!("the formula names {written}, which is not {what}. {hint}")
    })
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::*;

    const NAMES: [&str; 6] = ["a", "B", "two words", "x*y, z", "say \"hi\"", ""];

    #[test]
    fn every_name_reads_back_as_it_is_spelled() {
        let formula = format!("{{{}, b : A + a}}", NAMES.map(spelled).join(" * "));
        assert_eq!(parse(&formula, &NAMES), Ok(vec![vec![0, 1, 2, 3, 4, 5], vec![1, 0], vec![0]]));
    }

    #[test]
    fn any_text_gives_terms_or_an_error() {
        let pieces = ["a", "b", "é", " ", "\"", "\"\"", "*", ",", "+", ":", "{", "}", "two words"];
        let mut rng = StdRng::seed_from_u64(1);
        let mut parsed = 0;
        for _ in 0..std::env::var("FUZZ_ROUNDS").map_or(20_000_u64, |rounds| rounds.parse().unwrap()) {
            let formula: String =
                (0..rng.random_range(0..12)).map(|_| *pieces.choose(&mut rng).unwrap()).collect();
            if let Ok(terms) = parse(&formula, &NAMES) {
                assert!(terms.iter().all(|term| !term.is_empty() && term.iter().all(|&d| d < NAMES.len())));
                parsed += 1;
            }
        }
        assert!(parsed > 100);
    }
}
