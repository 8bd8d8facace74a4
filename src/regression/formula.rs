//! A regression's formula, in the notation of Wilkinson and Rogers that R uses.
//!
//! | Written | Terms |
//! |---|---|
//! | `a + b` | `a`, `b` |
//! | `a:b` | the interaction alone |
//! | `a*b` | `a`, `b`, `a:b` |
//! | `(a + b + c)^2` | the three, and their pairs |
//! | `a*b - a:b` | `a`, `b` |
//!
//! A variable is a name or a call such as `ln(x + 1)`. What it means is left to the caller.

use itertools::{Itertools, chain, iproduct};

/// Parentheses nest at most this deep, which bounds the parser's stack.
const DEEPEST: usize = 32;
/// Crossing doubles the terms with each variable, so a short formula could otherwise fill the memory.
const MOST_TERMS: usize = 10_000;
const SIGNS: [char; 9] = ['+', '-', '*', ':', '^', '(', ')', ',', '~'];
const NEEDS_INTERCEPT: &str = "the model always has an intercept. Leave the 0 or the - 1 out of the formula";

/// Each term's variables, in ascending order.
type Terms = Vec<Vec<usize>>;

/// The terms, main effects first. `resolve` gives the numbers of the variables that a word stands for.
pub(crate) fn parse<E: From<String>>(
    formula: &str,
    resolve: &mut dyn FnMut(&str) -> Result<Vec<usize>, E>,
) -> Result<Terms, E> {
    let mut parser = Parser { rest: formula, depth: 0, resolve };
    let terms = parser.sum()?;
    match parser.rest.trim() {
        "" => Ok(terms.into_iter().sorted_by_key(Vec::len).collect()),
        rest if rest.starts_with('~') => {
            refuse("the response is an argument of its own. Give only what follows the ~ as the formula")
        }
        rest => refuse(&format!("the formula cannot be read from {rest} on. Write it as 'a*b + x'")),
    }
}

struct Parser<'a, E> {
    rest: &'a str,
    depth: usize,
    resolve: &'a mut dyn FnMut(&str) -> Result<Vec<usize>, E>,
}

impl<'a, E: From<String>> Parser<'a, E> {
    fn eat(&mut self, sign: char) -> bool {
        self.rest.trim_start().strip_prefix(sign).map(|rest| self.rest = rest).is_some()
    }

    fn sum(&mut self) -> Result<Terms, E> {
        let mut terms = self.crossing()?;
        loop {
            if self.eat('+') || self.eat(',') {
                terms = distinct(chain!(terms, self.crossing()?))?;
            } else if self.eat('-') {
                let removed = self.crossing()?;
                if removed.is_empty() {
                    return refuse(NEEDS_INTERCEPT);
                }
                terms.retain(|term| !removed.contains(term));
            } else {
                return Ok(terms);
            }
        }
    }

    fn crossing(&mut self) -> Result<Terms, E> {
        let mut terms = self.interaction()?;
        while self.eat('*') {
            let other = self.interaction()?;
            terms = distinct(chain!(terms.clone(), other.clone(), products(&terms, &other)?))?;
        }
        Ok(terms)
    }

    fn interaction(&mut self) -> Result<Terms, E> {
        let mut terms = self.power()?;
        while self.eat(':') {
            terms = products(&terms, &self.power()?)?;
        }
        Ok(terms)
    }

    fn power(&mut self) -> Result<Terms, E> {
        let base = self.operand()?;
        if !self.eat('^') {
            return Ok(base);
        }
        let order = self.word()?.parse::<usize>().ok().filter(|&order| order > 0 && base.len() > 1);
        let Some(order) = order else {
            return refuse("^ crosses the terms of a sum, as in (a + b + c)^2. For a power, write pow(x, 2)");
        };
        Ok((1..order.min(base.len())).try_fold(base.clone(), |terms, _| products(&terms, &base))?)
    }

    fn operand(&mut self) -> Result<Terms, E> {
        if self.eat('(') {
            self.depth += 1;
            if self.depth > DEEPEST {
                return refuse(&format!("the formula nests more than {DEEPEST} parentheses"));
            }
            let terms = self.sum()?;
            self.depth -= 1;
            return if self.eat(')') { Ok(terms) } else { refuse("the formula has a ( that is not closed") };
        }
        match self.word()? {
            "1" => Ok(vec![]),
            "0" => refuse(NEEDS_INTERCEPT),
            word => Ok((self.resolve)(word)?.into_iter().map(|variable| vec![variable]).collect()),
        }
    }

    /// The text up to the next sign that is outside quotes and a call's parentheses.
    fn word(&mut self) -> Result<&'a str, String> {
        let (mut quote, mut depth) = (None, 0_usize);
        let end = self.rest.find(|c| {
            match (quote, c) {
                (Some(open), _) => quote = quote.filter(|_| c != open),
                (None, '"' | '\'') => quote = Some(c),
                (None, '(') => depth += 1,
                (None, ')') if depth > 0 => depth -= 1,
                _ => return depth == 0 && SIGNS.contains(&c),
            }
            false
        });
        let (word, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        self.rest = rest;
        match (word.trim(), quote.or((depth > 0).then_some('('))) {
            (_, Some(open)) => Err(format!("the formula has a {open} that is not closed")),
            ("", _) => Err("the formula lacks a name beside a sign. Write it as 'a*b + x'".into()),
            (word, _) => Ok(word),
        }
    }
}

fn refuse<E: From<String>>(message: &str) -> Result<Terms, E> {
    Err(message.to_string().into())
}

fn products(left: &Terms, right: &Terms) -> Result<Terms, String> {
    distinct(iproduct!(left, right).map(|(a, b)| a.iter().merge(b).dedup().copied().collect()))
}

fn distinct(terms: impl Iterator<Item = Vec<usize>>) -> Result<Terms, String> {
    let terms = terms.unique().take(MOST_TERMS + 1).collect_vec();
    if terms.len() > MOST_TERMS {
        return Err(format!("the formula has more than {MOST_TERMS} terms. Cross fewer variables"));
    }
    Ok(terms)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(formula: &str) -> Result<String, String> {
        let mut words: Vec<String> = vec![];
        let terms = parse::<String>(formula, &mut |word| {
            words.extend((!words.iter().any(|known| known == word)).then(|| word.to_string()));
            Ok(words.iter().positions(|known| known == word).collect())
        })?;
        Ok(terms.iter().map(|term| term.iter().map(|&variable| &words[variable]).join(":")).join(" "))
    }

    #[test]
    fn terms_come_in_the_order_of_r() {
        for (formula, expected) in [
            ("a*b + x", "a b x a:b"),
            ("a*b*c", "a b c a:b a:c b:c a:b:c"),
            ("(a + b + c)^2 - a:c", "a b c a:b b:c"),
            ("(a + b):x + b:a + a:b", "a:x b:x a:b"),
            ("1 + ln(x + 1)*\"a-b\"", "ln(x + 1) \"a-b\" ln(x + 1):\"a-b\""),
            ("I(g = ')')", "I(g = ')')"),
            ("1", ""),
        ] {
            assert_eq!(labels(formula).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn what_cannot_be_meant_is_refused() {
        for (formula, expected) in [
            ("a - 1", "always has an intercept"),
            ("0 + a", "always has an intercept"),
            ("y ~ a", "argument of its own"),
            ("x^2", "pow(x, 2)"),
            ("a +", "lacks a name"),
            ("(a + b", "not closed"),
            ("a) + b", "cannot be read"),
            (&"(".repeat(10_000), "nests more than"),
            (&('a'..='z').join("*"), "more than 10000 terms"),
        ] {
            assert!(labels(formula).is_err_and(|error| error.contains(expected)), "{formula}");
        }
    }
}
