//! The argument that is a set of queries: a list of strings, a `.sql` file, or a table with a `query` column.

use arrow::array::AsArray;
use arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::tokenizer::Token;
use futures::TryStreamExt;
use object_store::ObjectStoreExt;

use super::arguments::{Arguments, string_literal};
use crate::advice::Bounds;
use crate::config::Settings;
use crate::exec::PassContext;
use crate::statement::{as_text, tokenize};

const MOST_QUERIES: usize = 10_000;
const MOST_FILE_BYTES: u64 = 16 << 20;
const DEFAULT_BYTES: usize = 5_000_000;
/// The bound that cubes are chosen for, if the session sets none.
const USUAL_ERROR: f64 = 0.05;

#[derive(Debug, Clone)]
pub(crate) enum Queries {
    Listed(Vec<String>),
    File(String),
    Table(LogicalPlan),
}

impl Arguments<'_> {
    /// Reads `queries` and `max_bytes`.
    pub fn workload(&mut self) -> Result<(Queries, Bounds)> {
        let max_error = Settings::of(self.context.context_provider().options()).max_error;
        let bounds = Bounds {
            max_bytes: self.count("max_bytes")?.unwrap_or(DEFAULT_BYTES),
            max_error: if max_error > 0.0 { max_error } else { USUAL_ERROR },
        };
        Ok((self.required("queries", Self::queries)?, bounds))
    }

    fn queries(&mut self, name: &str) -> Result<Option<Queries>> {
        let Some(written) = self.take(name) else { return Ok(None) };
        if let ast::Expr::Array(list) = written {
            let texts =
                list.elem.iter().map(|item| string_literal(item).map(str::to_string)).collect::<Option<_>>();
            let texts =
                texts.ok_or_else(|| self.misuse("each of the queries must be a string in single quotes"))?;
            return Ok(Some(Queries::Listed(texts)));
        }
        if let Some(path) = string_literal(written).filter(|path| path.to_lowercase().ends_with(".sql")) {
            return Ok(Some(Queries::File(path.to_string())));
        }
        let table = self.plan_table(name, written)?;
        let column = Expr::Column(self.find_column(name, "query", table.schema())?);
        Ok(Some(Queries::Table(
            LogicalPlanBuilder::from(table).project([cast(column, DataType::Utf8)])?.build()?,
        )))
    }
}

impl Queries {
    pub async fn read(self, context: &PassContext) -> Result<Vec<String>> {
        let queries: Vec<String> = match self {
            Self::Listed(queries) => queries,
            Self::File(path) => {
                let text = read_file(&path, context).await;
                split(&text.map_err(|error| error.context(format!("cannot read {path}")))?, context)?
            }
            Self::Table(plan) => {
                let plan = LogicalPlanBuilder::from(plan).limit(0, Some(MOST_QUERIES + 1))?.build()?;
                let batches: Vec<_> = context.run(&plan).await?.try_collect().await?;
                batches
                    .iter()
                    .flat_map(|batch| batch.column(0).as_string::<i32>())
                    .flatten()
                    .map(str::to_string)
                    .collect()
            }
        };
        if queries.len() > MOST_QUERIES {
            return exec_err!("there are more than {MOST_QUERIES} queries. Give one of each shape");
        }
        Ok(queries)
    }
}

/// Reads through the session's object stores, so that a server's rules on files hold.
async fn read_file(path: &str, context: &PassContext) -> Result<String> {
    let url = ListingTableUrl::parse(path)?;
    let file = context.state().runtime_env().object_store(&url)?.get(url.prefix()).await?;
    if file.meta.size > MOST_FILE_BYTES {
        return exec_err!("it is larger than {MOST_FILE_BYTES} bytes. Give one query of each shape");
    }
    let text = String::from_utf8(file.bytes().await?.to_vec());
    let text = text.map_err(|_| exec_datafusion_err!("it is not UTF-8. Save it in that encoding"))?;
    Ok(text.trim_start_matches('\u{feff}').to_string())
}

/// A script's statements, without their comments.
fn split(script: &str, context: &PassContext) -> Result<Vec<String>> {
    let tokens = tokenize(script, context.state().config_options())?;
    Ok(tokens
        .split(|word| word.token == Token::SemiColon)
        .map(|words| as_text(words.iter().map(|word| &word.token)))
        .filter(|text| !text.is_empty())
        .collect())
}
