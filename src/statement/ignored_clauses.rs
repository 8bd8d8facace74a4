//! Refuses the clauses that DataFusion parses and then leaves out of the plan.

use std::ops::ControlFlow;

use datafusion::common::{Result, not_impl_err};
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArguments, GroupByExpr, Query, Select, TableFactor, Visit, Visitor,
};

const SAMPLE: Clause = ("TABLESAMPLE", "Use WHERE random() < 0.01 for a hundredth of the rows");
const LEAVE_OUT: &str = "Leave it out";

/// A clause's name, and what to write instead.
type Clause = (&'static str, &'static str);

pub(super) fn check(statement: &Statement) -> Result<()> {
    let found = match statement {
        Statement::Statement(statement) => statement.visit(&mut FindIgnored),
        Statement::Explain(explain) => return check(&explain.statement),
        Statement::CopyTo(copy) => match &copy.source {
            CopyToSource::Query(query) => query.visit(&mut FindIgnored),
            CopyToSource::Relation(_) => return Ok(()),
        },
        Statement::CreateExternalTable(_) | Statement::Reset(_) => return Ok(()),
    };
    match found {
        ControlFlow::Break((name, remedy)) => not_impl_err!("{name} would be ignored. {remedy}"),
        ControlFlow::Continue(()) => Ok(()),
    }
}

fn first<const N: usize>(clauses: [(bool, Clause); N]) -> ControlFlow<Clause> {
    let given = clauses.into_iter().find_map(|(is_given, clause)| is_given.then_some(clause));
    given.map_or(ControlFlow::Continue(()), ControlFlow::Break)
}

struct FindIgnored;

impl Visitor for FindIgnored {
    type Break = Clause;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Clause> {
        first([
            (query.settings.is_some(), ("SETTINGS", "Use SET before the query")),
            (query.format_clause.is_some(), ("FORMAT", "Use COPY to write a file")),
            (query.for_clause.is_some(), ("FOR XML or FOR JSON", "Use COPY to write a file")),
        ])
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Clause> {
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = &select.group_by;
        first([
            (select.prewhere.is_some(), ("PREWHERE", "Use WHERE")),
            (!select.connect_by.is_empty(), ("CONNECT BY", "Use WITH RECURSIVE")),
            (select.exclude.is_some(), ("EXCLUDE", "Put it right after a *")),
            (select.value_table_mode.is_some(), ("SELECT AS STRUCT or AS VALUE", "Use named_struct")),
            (
                !modifiers.is_empty(),
                ("What follows the keys of GROUP BY", "Write GROUP BY ROLLUP (a, b), or CUBE (a, b)"),
            ),
        ])
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<Clause> {
        let ordinality = ("WITH ORDINALITY", "Use row_number() OVER ()");
        match table {
            TableFactor::Table { sample, version, with_ordinality, partitions, json_path, .. } => first([
                (sample.is_some(), SAMPLE),
                (version.is_some(), ("A table's version", LEAVE_OUT)),
                (*with_ordinality, ordinality),
                (!partitions.is_empty(), ("PARTITION", "Use WHERE on the partition columns")),
                (json_path.is_some(), ("A path after a table's name", LEAVE_OUT)),
            ]),
            TableFactor::Derived { sample, .. } => first([(sample.is_some(), SAMPLE)]),
            TableFactor::Function { with_ordinality, .. } => first([(*with_ordinality, ordinality)]),
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Clause> {
        let has_two_lists =
            matches!(expr, Expr::Function(call) if call.parameters != FunctionArguments::None);
        first([(has_two_lists, ("The first list of f(…)(…)", "Give all arguments in one list"))])
    }
}
