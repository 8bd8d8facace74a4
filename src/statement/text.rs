//! From a statement's tokens back to its text.

use datafusion::sql::sqlparser::tokenizer::Token;
use itertools::Itertools;

use crate::util::quote::{quoted_name, quoted_text};

/// On one line, without comments or a closing semicolon.
pub(crate) fn as_text<'a>(tokens: impl IntoIterator<Item = &'a Token>) -> String {
    let is_space = |token: &Token| matches!(token, Token::Whitespace(_) | Token::SemiColon | Token::EOF);
    let text = |token: &Token| match token {
        _ if is_space(token) => " ".to_string(),
        // The tokenizer has undone doubled quotes.
        Token::SingleQuotedString(text) => quoted_text(text),
        Token::Word(word) if word.quote_style == Some('"') => quoted_name(&word.value),
        _ => token.to_string(),
    };
    tokens.into_iter().dedup_by(|a, b| is_space(a) && is_space(b)).map(text).join("").trim().to_string()
}
