//! Line editing: when a statement is finished, its colours, and what Tab offers.

use std::borrow::Cow;
use std::collections::BTreeSet;

use datafusion::common::utils::quote_identifier;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer, Whitespace};
use rustyline::completion::{Completer, FilenameCompleter, Pair};
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::{Hint, Hinter};
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Context, Helper};

use super::{commands, help, input};
use crate::session::Session;

/// The words that are offered and coloured. The parser knows a thousand more, such as `name` and `day`.
const KEYWORDS: &str = "AND ANALYZE AS BETWEEN BY CASE CAST COPY CREATE CUBE DELETE DESC DESCRIBE DISTINCT DROP ELSE \
    END EXECUTE EXISTS EXPLAIN EXTERNAL FILTER FROM GROUP GROUPING HAVING IN INSERT INTO IS JOIN LEFT LIKE LIMIT \
    LOCATION NOT NULL ON OPTIONS OR ORDER OVER PARQUET PREPARE ROLLUP SELECT SET SETS SHOW STORED TABLE THEN TO \
    UNION UPDATE USING VALUES VIEW WHEN WHERE WITH";

#[derive(Helper)]
pub struct Prompt {
    /// Keywords, functions, settings, tables and columns.
    words: BTreeSet<String>,
    tables: BTreeSet<String>,
}

impl Prompt {
    pub async fn new(session: &Session) -> Self {
        let state = session.state();
        let mut words: BTreeSet<String> = KEYWORDS.split_whitespace().map(str::to_string).collect();
        words.extend(crate::functions::table_functions().map(|(name, _)| name.to_string()));
        words.extend(
            state
                .scalar_functions()
                .keys()
                .chain(state.aggregate_functions().keys())
                .chain(state.window_functions().keys())
                .cloned(),
        );
        words.extend(state.config_options().entries().into_iter().map(|setting| setting.key));
        let mut tables = BTreeSet::new();
        if let Ok(schema) = state.schema_for_ref("") {
            for name in schema.table_names() {
                if let Ok(Some(table)) = schema.table(&name).await {
                    words.extend(
                        table
                            .schema()
                            .fields()
                            .iter()
                            .map(|field| quote_identifier(field.name()).into_owned()),
                    );
                }
                tables.insert(quote_identifier(&name).into_owned());
            }
        }
        words.extend(tables.clone());
        Self { words, tables }
    }
}

/// The options of the table function whose parentheses are still open at the end of `text`.
fn open_options(text: &str) -> Vec<String> {
    let mut open = vec![];
    for (at, c) in text.char_indices() {
        match c {
            '(' => open.push(last_word(text[..at].trim_end())),
            ')' => drop(open.pop()),
            _ => {}
        }
    }
    let called = crate::functions::table_functions()
        .find(|(name, _)| open.last().is_some_and(|open| open.eq_ignore_ascii_case(name)));
    called.into_iter().flat_map(|(_, options)| options).map(|option| format!("{option} => ")).collect()
}

fn last_word(text: &str) -> &str {
    if let Some(quote) = text.rfind('"').filter(|_| text.matches('"').count() % 2 == 1) {
        return &text[quote..];
    }
    &text[text.trim_end_matches(|c: char| c.is_alphanumeric() || "_.\"\\".contains(c)).len()..]
}

impl Completer for Prompt {
    type Candidate = Pair;

    fn complete(&self, line: &str, cursor: usize, _: &Context) -> rustyline::Result<(usize, Vec<Pair>)> {
        let before = &line[..cursor];
        if before.matches('\'').count() % 2 == 1 || before.starts_with("\\i ") {
            return FilenameCompleter::new().complete_path(line, cursor);
        }
        let choices: Vec<String> = match last_word(before) {
            word if word.starts_with('\\') => commands::names().map(str::to_string).collect(),
            _ if before.starts_with("\\h ") => help::topics().collect(),
            _ if before.starts_with('\\') => self.tables.iter().cloned().collect(),
            _ => open_options(before).into_iter().chain(self.words.iter().cloned()).collect(),
        };
        let starting = |word: &str| {
            let typed = word.trim_start_matches('"').to_lowercase();
            let choices = choices
                .iter()
                .filter(|choice| choice.trim_start_matches('"').to_lowercase().starts_with(&typed));
            let pairs = choices.map(|choice| Pair { display: choice.clone(), replacement: choice.clone() });
            (cursor - word.len(), pairs.collect::<Vec<_>>())
        };
        // A dot is part of a setting's name, or follows a table's.
        let word = last_word(before);
        Ok(Some(starting(word))
            .filter(|(_, found)| !found.is_empty())
            .unwrap_or_else(|| starting(word.rsplit('.').next().unwrap_or(word))))
    }
}

impl Highlighter for Prompt {
    fn highlight<'l>(&self, line: &'l str, _: usize) -> Cow<'l, str> {
        let Ok(tokens) = Tokenizer::new(&GenericDialect, line).with_unescape(false).tokenize() else {
            return line.into();
        };
        let mut painted = String::new();
        let mut rest = line;
        for token in tokens {
            let text = token.to_string();
            // A few tokens print otherwise than they were typed, and the line must keep its width.
            let Some(after) = rest.strip_prefix(&text) else { break };
            rest = after;
            let colour = match token {
                Token::Word(word)
                    if word.keyword != Keyword::NoKeyword
                        && KEYWORDS.split_whitespace().any(|k| k.eq_ignore_ascii_case(&text)) =>
                {
                    "1;34"
                }
                Token::SingleQuotedString(_) => "32",
                Token::Number(..) => "33",
                Token::Whitespace(Whitespace::SingleLineComment { .. } | Whitespace::MultiLineComment(_)) => {
                    "2"
                }
                _ => {
                    painted += &text;
                    continue;
                }
            };
            painted += &format!("\x1b[{colour}m{text}\x1b[0m");
        }
        (painted + rest).into()
    }

    fn highlight_hint<'h>(&self, hint: &'h str) -> Cow<'h, str> {
        format!("\x1b[2m{hint}\x1b[0m").into()
    }

    fn highlight_char(&self, _: &str, _: usize, kind: CmdKind) -> bool {
        kind != CmdKind::MoveCursor
    }
}

/// Stands in for a second prompt, which the line editor does not have. Unlike a string, it cannot be accepted.
pub struct GoOn;

impl Hint for GoOn {
    fn display(&self) -> &str {
        "-- go on, or end the statement with ;"
    }

    fn completion(&self) -> Option<&str> {
        None
    }
}

impl Hinter for Prompt {
    type Hint = GoOn;

    fn hint(&self, line: &str, _: usize, _: &Context) -> Option<GoOn> {
        (line.ends_with('\n') && !input::is_complete(line, &GenericDialect)).then_some(GoOn)
    }
}

impl Validator for Prompt {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let complete = input::is_complete(context.input(), &GenericDialect);
        Ok(if complete { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}
