//! Lets an item of a list have a name, as in `dims => [a + b AS total]`. DataFusion's parser does not.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

/// The fits read `aliased(a + b, total)` as `a + b AS total`. Anywhere else it is an unknown function.
pub(crate) const ALIASED: &str = "aliased";

pub(super) fn rewrite(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    // For each open bracket that is a list's, where its current item starts and whether that has a name.
    let (mut rewritten, mut open) = (Vec::with_capacity(tokens.len()), Vec::<Option<(usize, bool)>>::new());
    for token in tokens {
        let at = |own: Token| TokenWithSpan::new(own, token.span);
        match (&token.token, open.last_mut()) {
            (Token::Word(word), Some(Some((start, is_named @ false)))) if word.keyword == Keyword::AS => {
                rewritten.splice(*start..*start, [Token::make_word(ALIASED, None), Token::LParen].map(at));
                rewritten.push(at(Token::Comma));
                *is_named = true;
                continue;
            }
            (Token::Comma | Token::RBracket, Some(Some((start, is_named)))) => {
                rewritten.extend(std::mem::take(is_named).then(|| at(Token::RParen)));
                *start = rewritten.len() + 1;
            }
            _ => {}
        }
        match token.token {
            Token::LBracket => open.push(Some((rewritten.len() + 1, false))),
            Token::LParen | Token::LBrace => open.push(None),
            Token::RBracket | Token::RParen | Token::RBrace => drop(open.pop()),
            _ => {}
        }
        rewritten.push(token);
    }
    rewritten
}
