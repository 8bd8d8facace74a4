//! All that a cube records of where it came from.

use datafusion::common::config::ConfigOptions;
use datafusion::common::{Column, Result, exec_datafusion_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use serde::{Deserialize, Serialize};

use super::definition::Definition;
use super::digest::{Digest, Digester};
use super::fingerprint::{Contents, Fingerprint, Snapshots};
use super::identity::ScannedTable;
use crate::exec::PassContext;
use crate::util::refusal::{Refusal, refuse};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Source {
    /// The table argument of the fit, as SQL. It is only shown.
    pub sql: String,
    /// The column that the fit took weights from.
    pub weight: Option<String>,
    /// The call that fits the cube again, unless that would lose rows or cannot be said.
    pub call: Option<Call>,
    /// The digest of the table argument.
    pub(super) plan: Option<Digest>,
    /// The session's time zone, if the source follows it.
    pub(super) time_zone: Option<Option<String>>,
    /// Every table that the fit read, as it was then.
    pub tables: Vec<Fingerprint>,
    /// Why the cube can never be known to be fresh, if that is so.
    pub(super) never_fresh: Option<Refusal>,
    /// What the cube stands for, or why it stands for nothing.
    pub definition: Result<Definition, Refusal>,
}

/// A call in SQL, with the settings that gave its words their meaning.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Call {
    pub sql: String,
    pub(super) settings: Vec<(String, String)>,
}

impl Call {
    pub fn new(sql: String, options: &ConfigOptions) -> Self {
        let (parser, catalog) = (&options.sql_parser, &options.catalog);
        let settings = [
            ("catalog.default_catalog", catalog.default_catalog.clone()),
            ("catalog.default_schema", catalog.default_schema.clone()),
            ("sql_parser.dialect", parser.dialect.to_string()),
            ("sql_parser.enable_ident_normalization", parser.enable_ident_normalization.to_string()),
            ("sql_parser.parse_float_as_decimal", parser.parse_float_as_decimal.to_string()),
            ("sql_parser.map_string_types_to_utf8view", parser.map_string_types_to_utf8view.to_string()),
            ("sql_parser.default_null_ordering", parser.default_null_ordering.clone()),
        ];
        Self { sql, settings: settings.map(|(key, value)| (key.to_string(), value)).into() }
    }

    /// The session, reading SQL as it did when the call was made.
    pub fn context(&self, context: &PassContext) -> Result<PassContext> {
        let now = Self::new(String::new(), context.state().config_options()).settings;
        // The settings come from a file, so only those that `new` records are ever set.
        let differs =
            |(key, value): &&(String, String)| now.iter().any(|now| now.0 == *key && now.1 != *value);
        if !self.settings.iter().any(|setting| differs(&setting)) {
            return Ok(context.clone());
        }
        let mut state = context.state().clone();
        for (key, value) in self.settings.iter().filter(differs) {
            state.config_mut().options_mut().set(&format!("datafusion.{key}"), value)?;
        }
        PassContext::new(&state, context.limit)
    }
}

impl Source {
    /// The record of a source that is about to be read. It stands for nothing until it is [`read`](Self::read).
    pub async fn new(
        sql: String,
        table: &LogicalPlan,
        weight: Option<String>,
        call: Option<Call>,
        state: &SessionState,
    ) -> Result<Self> {
        let options = state.config_options();
        let (plan, time_zone) = {
            let digester = Digester::new(options);
            (
                digester.table(table),
                digester.follows_time_zone.get().then(|| options.execution.time_zone.clone()),
            )
        };
        let mut tables = vec![];
        for table in ScannedTable::all(table, options)? {
            tables.push(Fingerprint::new(&table, state).await?);
        }
        let unchecked = tables.iter().find(|table| matches!(table.contents, Contents::Unknown));
        let never_fresh = match (plan, unchecked) {
            (_, Some(table)) => Some(Refusal::new(
                format!("a change to {} would go unnoticed", table.name),
                "Fit it on files or a table in memory, or give the extension a Freshness hook",
            )),
            (None, _) => Some(Refusal::new(
                "its source may give other rows each time",
                "Fit it without now(), random() and their like",
            )),
            _ => None,
        };
        let definition = Err(Refusal::new("it was fitted with weight", "Fit it on the rows themselves"));
        Ok(Self { sql, weight, call, plan, time_zone, tables, never_fresh, definition })
    }

    /// Completes the record, once `table` has been read and had this many `rows`. The cube has these `columns`.
    pub async fn read(
        mut self,
        table: &LogicalPlan,
        columns: &[Column],
        rows: f64,
        context: &PassContext,
    ) -> Result<Self> {
        if let Some(refusal) = &self.never_fresh {
            return Ok(Self { definition: Err(refusal.clone()), ..self });
        }
        if self.weight.is_none() {
            self.definition = match Definition::new(table, columns, rows, context).await {
                Ok(definition) => Ok(definition),
                Err(error) => Err(Refusal::of(&error).cloned().ok_or(error)?),
            };
        }
        let after = Self::new(String::new(), table, None, None, context.state()).await?;
        if !self.is_same(&after) {
            self.never_fresh = Some(Refusal::new("its source changed while it was read", "Run cube_refresh"));
        }
        Ok(self)
    }

    /// The record of a cube that has had rows added, so that no table holds its rows any more.
    pub fn updated(&self) -> Self {
        let refusal = Refusal::new("it was changed by cube_update", "Fit it again");
        Self {
            call: None,
            plan: None,
            tables: vec![],
            never_fresh: Some(refusal.clone()),
            definition: Err(refusal),
            ..self.clone()
        }
    }

    /// Whether both are the same query over its tables, under the same settings, and a change would show.
    pub fn has_same_plan(&self, other: &Self) -> bool {
        self.never_fresh.is_none()
            && other.never_fresh.is_none()
            && self.plan.is_some()
            && (self.plan, &self.time_zone, self.tables.len())
                == (other.plan, &other.time_zone, other.tables.len())
    }

    /// Whether both are known to have the same rows.
    pub fn is_same(&self, other: &Self) -> bool {
        self.has_same_plan(other) && self.tables.iter().zip(&other.tables).all(|(a, b)| a.is_same(b))
    }

    pub fn file_bytes(&self) -> f64 {
        self.tables.iter().map(|table| table.bytes as f64).sum()
    }

    /// Whether the cube stands for this table's rows, perhaps joined to others.
    pub fn has_facts_in(&self, table: &ScannedTable) -> bool {
        let facts = self.definition.iter().flat_map(|definition| definition.tables.first());
        facts.into_iter().any(|facts| facts.identity.names(table.digest, Some(table)))
    }

    /// Whether `table` is another query than the one that was fitted, as after a view has been replaced.
    pub fn differs_from(&self, table: &LogicalPlan, options: &ConfigOptions) -> bool {
        self.plan.is_some() && self.plan != Digester::new(options).table(table)
    }

    /// Refuses unless all tables are known to be unchanged. Those that are not among the `scanned` are looked up by name.
    pub async fn check_fresh(&self, scanned: &[ScannedTable], snapshots: &mut Snapshots<'_>) -> Result<()> {
        if let Some(refusal) = &self.never_fresh {
            return Err(refusal.clone().into());
        }
        let state = snapshots.state;
        if self.time_zone.as_ref().is_some_and(|zone| *zone != state.config_options().execution.time_zone) {
            refuse!(
                "it was fitted under another time zone, which its source follows",
                "Run cube_refresh in this one"
            );
        }
        for fingerprint in &self.tables {
            let mut tables: Vec<_> =
                scanned.iter().filter(|table| fingerprint.is_of(table)).cloned().collect();
            if tables.is_empty() {
                tables.extend(fingerprint.look_up(state).await.filter(|table| fingerprint.is_of(table)));
            }
            let mut holds = !tables.is_empty();
            for table in &tables {
                holds = holds && fingerprint.holds(table, snapshots).await;
            }
            if !holds {
                let name = &fingerprint.name;
                refuse!("it is stale, since {name} may have changed", "cube_refresh brings it up to date");
            }
        }
        Ok(())
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        postcard::to_stdvec(self)
            .map_err(|error| exec_datafusion_err!("cannot write a cube's source: {error}"))
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        postcard::from_bytes(bytes)
            .map_err(|error| exec_datafusion_err!("its source cannot be read: {error}"))
    }
}
