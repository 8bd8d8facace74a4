//! Splits SQL text into statements, and runs each before the next is parsed.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::time::Instant;

use datafusion::sql::sqlparser::dialect::Dialect;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, TokenizerError};

use crate::cli::error::Result;
use crate::cli::output::{Output, is_closed_pipe};
use crate::session::Session;

/// The tokens of some text, up to the first that is malformed or unfinished.
pub struct Tokens {
    tokens: Vec<TokenWithSpan>,
    error: Option<TokenizerError>,
}

impl Tokens {
    pub fn new(text: &str, dialect: &dyn Dialect) -> Self {
        let mut tokens = vec![];
        let error = Tokenizer::new(dialect, text).tokenize_with_location_into_buf(&mut tokens).err();
        Self { tokens, error }
    }

    /// Whether the text leaves no string or comment open.
    pub fn is_well_formed(&self) -> bool {
        self.error.is_none()
    }

    /// Whether the text leaves no statement, string or comment open.
    pub fn is_complete(&self) -> bool {
        let last = self.tokens.iter().rfind(|token| !is_blank(token));
        self.is_well_formed() && last.is_none_or(|token| token.token == Token::SemiColon)
    }

    /// Runs the statements. The text starts after `lines_before` lines of its script.
    pub async fn run(
        self,
        lines_before: u64,
        session: &mut Session,
        output: &mut Output,
    ) -> Result<(), Failure> {
        for statement in self.tokens.split_inclusive(|token| token.token == Token::SemiColon) {
            let is_sql = |token: &&TokenWithSpan| !is_blank(token) && token.token != Token::SemiColon;
            let Some(first) = statement.iter().find(is_sql) else { continue };
            if self.error.is_some() && statement.last().is_some_and(|last| last.token != Token::SemiColon) {
                break;
            }
            let mut statement = statement.to_vec();
            for token in &mut statement {
                token.span.start.line += lines_before;
                token.span.end.line += lines_before;
            }
            let line = lines_before + first.span.start.line;
            run_statement(statement, session, output).await.map_err(|error| Failure { line, error })?;
        }
        match self.error {
            Some(error) => {
                Err(Failure { line: lines_before + error.location.line, error: error.message.into() })
            }
            None => Ok(()),
        }
    }
}

pub struct Failure {
    line: u64,
    pub error: Box<dyn std::error::Error + Send + Sync>,
}

fn is_blank(token: &TokenWithSpan) -> bool {
    matches!(token.token, Token::Whitespace(_))
}

async fn run_statement(tokens: Vec<TokenWithSpan>, session: &mut Session, output: &mut Output) -> Result<()> {
    let start = Instant::now();
    let answer = session.execute(tokens, vec![]).await;
    output.warn(session);
    output.print(answer?, start).await
}

pub fn open(path: &Path) -> Result<impl BufRead + use<>> {
    Ok(BufReader::new(File::open(path).map_err(|error| format!("cannot open {}: {error}", path.display()))?))
}

/// Runs a script as its lines arrive, up to its first error.
pub async fn run(
    name: &str,
    mut script: impl BufRead,
    session: &mut Session,
    output: &mut Output,
) -> Result<()> {
    let (mut text, mut lines_before) = (String::new(), 0);
    loop {
        let read = script.read_line(&mut text).map_err(|error| format!("cannot read {name}: {error}"))?;
        if read > 0 && !text.trim_end().ends_with(';') {
            continue;
        }
        let tokens = Tokens::new(text.trim_start_matches('\u{feff}'), session.dialect().as_ref());
        if read > 0 && !tokens.is_complete() {
            continue;
        }
        match tokens.run(lines_before, session, output).await {
            Err(Failure { error, .. }) if is_closed_pipe(error.as_ref()) => return Err(error),
            Err(Failure { line, error }) => return Err(format!("{error}\n(at line {line} of {name})").into()),
            Ok(()) if read == 0 => return Ok(()),
            Ok(()) => lines_before += text.lines().count() as u64,
        }
        text.clear();
    }
}
