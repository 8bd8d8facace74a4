//! Flight's session options, which are DataFusion's settings. arrow-flight lacks their messages.

use std::collections::HashMap;

use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, ResetVariable, SetVariable, Statement};
use prost::Message;

/// What drivers call the current catalog and schema, and the setting of each.
const ALIASES: [(&str, &str); 2] =
    [("catalog", "datafusion.catalog.default_catalog"), ("schema", "datafusion.catalog.default_schema")];

/// Both `SetSessionOptionsRequest` and `GetSessionOptionsResult`.
#[derive(Message)]
pub(super) struct Options {
    #[prost(map = "string, message", tag = "1")]
    pub options: HashMap<String, Value>,
}

/// At most one field is set. With none, the option goes back to its default.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Value {
    #[prost(string, optional, tag = "1")]
    text: Option<String>,
    #[prost(bool, optional, tag = "2")]
    flag: Option<bool>,
    #[prost(sfixed64, optional, tag = "3")]
    whole: Option<i64>,
    #[prost(double, optional, tag = "4")]
    real: Option<f64>,
    #[prost(bytes = "vec", optional, tag = "5")]
    list: Option<Vec<u8>>,
}

/// `SetSessionOptionsResult`.
#[derive(Message)]
pub(super) struct Refusals {
    #[prost(map = "string, message", tag = "1")]
    pub refusals: HashMap<String, Refusal>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Refusal {
    #[prost(int32, tag = "1")]
    reason: i32,
}

const INVALID_NAME: Refusal = Refusal { reason: 1 };
pub(super) const INVALID_VALUE: Refusal = Refusal { reason: 2 };

/// The `SET` or `RESET` that gives an option this value.
pub(super) fn statement(name: &str, value: Value, state: &SessionState) -> Result<LogicalPlan, Refusal> {
    let variable = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, key)| key).to_string();
    if !state.config_options().entries().iter().any(|entry| entry.key == variable) {
        return Err(INVALID_NAME);
    }
    let Value { text, flag, whole, real, list: None } = value else { return Err(INVALID_VALUE) };
    let value =
        text.or(flag.map(|x| x.to_string())).or(whole.map(|x| x.to_string())).or(real.map(|x| x.to_string()));
    Ok(LogicalPlan::Statement(match value {
        Some(catalog) if name == "catalog" && state.catalog_list().catalog(&catalog).is_none() => {
            return Err(INVALID_VALUE);
        }
        Some(value) => Statement::SetVariable(SetVariable { variable, value }),
        None => Statement::ResetVariable(ResetVariable { variable }),
    }))
}

pub(super) fn current(state: &SessionState) -> Options {
    let entries = state.config_options().entries().into_iter();
    let values =
        entries.filter_map(|entry| Some((entry.key, Value { text: Some(entry.value?), ..Value::default() })));
    let mut options: HashMap<_, _> = values.collect();
    for (alias, key) in ALIASES {
        options.extend(options.get(key).cloned().map(|value| (alias.to_string(), value)));
    }
    Options { options }
}
