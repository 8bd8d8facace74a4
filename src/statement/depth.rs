//! Refuses SQL so deep that planning it would overflow the stack, and end the process.
//!
//! The parser limits nesting, but builds chains such as `1 + 1 + …` in a loop, to any depth. Each link of a
//! chain takes a token or more, so the tokens between two commas bound its depth.

use datafusion::common::{Result, resources_err};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

const MAX_CHAIN_TOKENS: usize = 5000;
/// The stack that a thread needs to plan the deepest statement that [`parse_statements`](crate::parse_statements)
/// accepts, even in an unoptimized build. Only the pages that are used take memory.
pub const STACK_BYTES: usize = 256 << 20;

/// What lies between a pair of brackets, or between `CASE` and `END`.
#[derive(Default)]
struct Level {
    is_case: bool,
    /// Whether commas here join tables, and so lengthen the chain.
    lists_tables: bool,
    chain: usize,
    longest_chain: usize,
    set_operations: usize,
    deepest_inside: usize,
}

impl Level {
    fn depth(&self) -> usize {
        self.longest_chain + self.set_operations + self.deepest_inside
    }
}

pub(super) fn check(tokens: &[TokenWithSpan]) -> Result<()> {
    let (mut level, mut outer) = (Level::default(), vec![]);
    for TokenWithSpan { token, .. } in tokens {
        let keyword = if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword };
        match (token, keyword) {
            (Token::Whitespace(_), _) => continue,
            (Token::LParen | Token::LBracket | Token::LBrace, _) | (_, Keyword::CASE) => {
                let inner = Level { is_case: keyword == Keyword::CASE, ..Level::default() };
                outer.push(std::mem::replace(&mut level, inner));
            }
            (Token::RParen | Token::RBracket | Token::RBrace, _) | (_, Keyword::END)
                if level.is_case == (keyword == Keyword::END) =>
            {
                if let Some(around) = outer.pop() {
                    level = Level { deepest_inside: around.deepest_inside.max(level.depth()), ..around };
                }
            }
            (Token::Comma, _) if !level.lists_tables => level.chain = 0,
            (_, Keyword::WHEN) if level.is_case => level.chain = 0,
            (_, Keyword::FROM | Keyword::WITH) => level.lists_tables = true,
            (_, Keyword::SELECT | Keyword::BY | Keyword::VALUES) => {
                (level.lists_tables, level.chain) = (false, 0);
            }
            (_, Keyword::UNION | Keyword::INTERSECT | Keyword::EXCEPT) => level.set_operations += 4,
            _ => {}
        }
        level.chain += 1;
        level.longest_chain = level.longest_chain.max(level.chain);
        if level.depth() > MAX_CHAIN_TOKENS || outer.len() > MAX_CHAIN_TOKENS {
            return resources_err!(
                "the statement has too long a chain of operators, joins or unions (over {MAX_CHAIN_TOKENS} \
                 tokens). Use an IN list, VALUES or a table instead"
            );
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use datafusion::sql::sqlparser::dialect::GenericDialect;
    use datafusion::sql::sqlparser::tokenizer::Tokenizer;

    use super::*;

    #[test]
    fn chains_are_refused_and_lists_are_not() {
        for (start, link, end, allowed) in [
            ("SELECT 1", " + f(1, 2)", "", false),
            ("SELECT 1", " + CASE WHEN a THEN 1 END", "", false),
            ("SELECT 1, 2", " UNION SELECT 1, 2", "", false),
            ("SELECT * FROM t", ", t", "", false),
            ("WITH a AS (SELECT 1)", ", a AS (SELECT 1)", " SELECT 1", false),
            ("SELECT * FROM t WHERE a IN (1", ", -1", ")", true),
            ("INSERT INTO t VALUES (1, 2)", ", (1, NULL)", "", true),
            ("SELECT CASE", " WHEN a = 1 THEN 2", " END FROM t", true),
        ] {
            let sql = format!("{start}{}{end}", link.repeat(MAX_CHAIN_TOKENS));
            let tokens = Tokenizer::new(&GenericDialect, &sql).tokenize_with_location().unwrap();
            assert_eq!(check(&tokens).is_ok(), allowed, "{link}");
        }
    }
}
