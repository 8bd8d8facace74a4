//! A call as it was written, from which errors make one that works.

use datafusion::common::utils::quote_identifier;
use itertools::Itertools;

use crate::rows::WEIGHT;

pub(super) const POSITIONAL: &[&str] = &["table", "order"];

/// A call's arguments by name, as SQL.
#[derive(Debug, Clone)]
pub(super) struct Written(pub Vec<(&'static str, String)>);

impl Written {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(given, _)| *given == name).map(|(_, value)| value.as_str())
    }

    pub fn has_default_strata(&self) -> bool {
        self.get("strata").is_none() && self.get("columns").is_none()
    }

    /// The call with some arguments replaced, added or (for `None`) left out.
    pub fn with(&self, changes: &[(&'static str, Option<String>)]) -> String {
        let kept = self.0.iter().filter(|(name, _)| changes.iter().all(|(changed, _)| changed != name));
        let changed = changes.iter().filter_map(|(name, value)| Some((*name, value.clone()?)));
        let position = |name: &str| POSITIONAL.iter().position(|&known| known == name);
        let arguments =
            kept.cloned().chain(changed).sorted_by_key(|(name, _)| position(name).unwrap_or(usize::MAX));
        let mut texts = arguments.map(|(name, value)| match position(name) {
            Some(_) => value,
            None => format!("{name} => {value}"),
        });
        format!("squash({})", texts.join(", "))
    }

    /// A subquery for these `items` of the call's table, which is `from` in SQL.
    pub fn subquery(&self, from: &str, mut items: impl Iterator<Item = String>) -> String {
        // A name in a string is exact, so unless it has a schema it needs its quotes in a FROM clause too.
        let from = self.get("table").filter(|_| !from.contains('.')).unwrap_or(from);
        format!("(SELECT {} FROM {from})", items.join(", "))
    }

    /// The remedy for a column called `weight` among the `columns` that are read from the table `from`.
    pub fn weight_clash(
        &self,
        from: &str,
        columns: &[String],
        lists: [(&'static str, Option<&[String]>); 3],
    ) -> String {
        let mut free = format!("{WEIGHT}_");
        while columns.contains(&free) {
            free.push('_');
        }
        let select = |name: &String| match name == WEIGHT {
            true => format!("{WEIGHT} AS {free}"),
            false => quote_identifier(name).to_string(),
        };
        let renamed =
            |names: &[String]| list(names.iter().map(|name| if name == WEIGHT { &free } else { name }));
        let mut changes = vec![("table", Some(self.subquery(from, columns.iter().map(select))))];
        changes.extend(lists.map(|(option, names)| (option, names.map(renamed))));
        for option in ["weight", "response"] {
            if self
                .get(option)
                .is_some_and(|given| given.trim_matches(['"', '\'']).eq_ignore_ascii_case(WEIGHT))
            {
                changes.push((option, Some(free.clone())));
            }
        }
        format!(
            "the table has a column called {WEIGHT}, and so has the result. If it holds the rows' weights, say \
             weight => {WEIGHT}. Otherwise rename it: {}",
            self.with(&changes)
        )
    }
}

pub(super) fn list<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    format!("[{}]", names.into_iter().map(|name| quote_identifier(name)).join(", "))
}
