//! Arguments that are lists of any other kind of argument.

use datafusion::common::Result;
use datafusion::sql::sqlparser::ast;

use super::arguments::Arguments;

impl Arguments<'_> {
    /// Whether the argument is given as `[a, b]`, and not yet read.
    pub fn has_list(&self, name: &str) -> bool {
        self.unread.iter().any(|(given, value)| *given == name && matches!(value, ast::Expr::Array(_)))
    }

    /// A list whose items `read` takes one by one, as in `each("weights", Arguments::number)`.
    pub fn each<T>(
        &mut self,
        name: &'static str,
        mut read: impl FnMut(&mut Self, &str) -> Result<Option<T>>,
    ) -> Result<Option<Vec<T>>> {
        let Some(written) = self.take(name) else { return Ok(None) };
        let mut items = vec![];
        for item in self.list(name, written)? {
            self.unread.push((name, item));
            items.extend(read(self, name)?);
        }
        Ok(Some(items))
    }
}
