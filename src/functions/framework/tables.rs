//! Arguments that are tables or cubes.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::utils::quote_identifier;
use datafusion::common::{Column, DFSchema, Result, TableReference, plan_err};
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::binary::comparison_coercion;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, lit};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use datafusion::sql::sqlparser::ast::{self, Ident, ObjectName, TableFactor};
use futures::FutureExt;
use itertools::Itertools;

use super::arguments::{Arguments, string_literal};
use crate::columns::numbers::value_type;
use crate::cube::{CellQuery, Cube, CubeTable, Detail};
use crate::exec::state_of;
use crate::util::suggest::hint;

/// A table argument.
#[derive(Debug, Clone)]
pub(crate) struct Table {
    pub plan: LogicalPlan,
    /// The argument as SQL, to show in messages and in `cubes()`.
    pub sql: String,
}

impl Table {
    pub fn schema(&self) -> &DFSchema {
        self.plan.schema()
    }

    fn as_cube(&self) -> Option<&CubeTable> {
        if let LogicalPlan::TableScan(scan) = &self.plan { CubeTable::scanned_by(scan) } else { None }
    }
}

impl Arguments<'_> {
    /// A table, view or CTE by name, or a subquery.
    pub fn table(&mut self, name: &str) -> Result<Option<Table>> {
        let Some(written) = self.take(name) else { return Ok(None) };
        // The types of a CASE or a UNION are only final once coerced.
        let plan = self.plan_table(name, written)?;
        let plan = TypeCoercion::new().analyze(plan, self.context.context_provider().options())?;
        if plan.contains_outer_reference() {
            return Err(self.error(format!("{name} cannot refer to columns of an enclosing query")));
        }
        if let Some(file) = unsplit_csv(&plan)? {
            return Err(self.error(format!(
                "{file} has one column, whose name holds ; or a tab or |. If that separates its values, say so: \
                 CREATE EXTERNAL TABLE … STORED AS CSV … OPTIONS ('delimiter' ';')"
            )));
        }
        let sql = string_literal(written).map_or_else(|| written.to_string(), str::to_string);
        Ok(Some(Table { plan, sql }))
    }

    /// A table that is read row by row.
    pub fn rows(&mut self, name: &str) -> Result<Option<Table>> {
        match self.table(name)? {
            Some(table) if table.as_cube().is_some() => {
                Err(self.error(format!("{} is a cube, and has no rows. Give the table itself", table.sql)))
            }
            table => Ok(table),
        }
    }

    pub fn cube(&mut self, name: &str) -> Result<Option<CubeTable>> {
        let Some(table) = self.table(name)? else { return Ok(None) };
        if let Some(cube) = table.as_cube() {
            return Ok(Some(cube.clone()));
        }
        let sql = table.sql;
        Err(self
            .error(format!("{sql} is not a cube. A fit with name => '…' makes one, and cubes() lists them")))
    }

    /// A list of some of a cube's `fields`, as their positions.
    pub fn fields(&mut self, name: &str, fields: &[FieldRef]) -> Result<Option<Vec<usize>>> {
        self.take(name).map(|written| self.resolve_fields(name, written, fields)).transpose()
    }

    pub fn resolve_fields(&self, name: &str, written: &ast::Expr, fields: &[FieldRef]) -> Result<Vec<usize>> {
        let schema = DFSchema::try_from(Schema::new(fields.to_vec()))?;
        self.resolve_columns(name, written, &schema)?
            .iter()
            .map(|column| schema.index_of_column(column))
            .collect()
    }

    /// Reads `table` and `weight`, as cells over a cube's dimensions and perhaps its measures.
    /// The weights default to the column that the cube was fitted with, if the table has it.
    pub fn cells_like(&mut self, cube: &Cube, with_measures: bool) -> Result<CellQuery> {
        let table = self.required("table", Self::table)?;
        let as_fitted = |name: &String| table.schema().columns_with_unqualified_name(name).pop();
        let weight = self.weight(table.schema())?.or_else(|| cube.source.weight.as_ref().and_then(as_fitted));

        let measures = if with_measures { cube.columns.measures.as_slice() } else { &[] };
        let dimensions = cube.columns.dimension_fields();
        let fields = dimensions.iter().chain(measures).unique_by(|field| field.name()).cloned().collect_vec();
        let members = self.members_in(&table, &fields)?.into_iter().zip(&fields);
        let mut exprs: Vec<Expr> = members.map(|(member, field)| member.alias(field.name())).collect();
        let weight = weight.map(|weight| {
            let (column, is_new) =
                (Column::new_unqualified(&weight.name), fields.iter().all(|own| *own.name() != weight.name));
            exprs.extend(is_new.then(|| Expr::Column(weight).alias(&column.name)));
            column
        });
        let columns =
            |fields: &[FieldRef]| fields.iter().map(|field| Column::new_unqualified(field.name())).collect();
        let table = LogicalPlanBuilder::from(table.plan).project(exprs)?.build()?;
        let cells = CellQuery::new(table, columns(&dimensions), columns(measures), weight)?;
        Ok(CellQuery { detail: Detail::Like(cube.columns.clone()), ..cells })
    }

    /// The columns of `table` that stand for a cube's columns, in the cube's types.
    pub fn members_in(&self, table: &Table, fields: &[FieldRef]) -> Result<Vec<Expr>> {
        let member = |field: &FieldRef| {
            let column = self.find_column("the cube", field.name(), table.schema())?;
            let found = table.schema().qualified_field_from_column(&column)?.1.data_type();
            let wanted = field.data_type();
            if !keeps_values(found, wanted) {
                return Err(self.error(format!(
                    "{} is {found} in the table, but {wanted} in the cube. Cast it in a subquery",
                    field.name()
                )));
            }
            Ok(cast(Expr::Column(column), wanted.clone()))
        };
        fields.iter().map(member).collect()
    }

    pub fn plan_table(&mut self, name: &str, written: &ast::Expr) -> Result<LogicalPlan> {
        match (written, string_literal(written)) {
            (ast::Expr::Subquery(query), _) => {
                let subquery = query.clone();
                self.context.plan(TableFactor::Derived {
                    lateral: false,
                    subquery,
                    alias: None,
                    sample: None,
                })
            }
            (ast::Expr::Nested(inner), _) => self.plan_table(name, inner),
            (ast::Expr::Identifier(ident), _) => self.plan_name(vec![ident.clone()]),
            (ast::Expr::CompoundIdentifier(idents), _) => self.plan_name(idents.clone()),
            (_, Some(text)) => {
                let exactly = |part: &str| Ident::with_quote('"', part);
                let as_sql =
                    TableReference::parse_str(text).to_vec().iter().map(|part| exactly(part)).collect();
                self.plan_name(vec![exactly(text)]).or_else(|error| self.plan_name(as_sql).or(Err(error)))
            }
            _ => Err(self.error(format!(
                "{name} must be a name or a subquery in parentheses, such as (SELECT * FROM {written})"
            ))),
        }
    }

    fn plan_name(&mut self, idents: Vec<Ident>) -> Result<LogicalPlan> {
        let name = ObjectName::from(idents);
        let reference = self.context.object_name_to_table_reference(name.clone())?;
        // The SQL planner knows CTEs, but only those tables that the statement names in a FROM clause.
        let known = self.context.plan(TableFactor::Table {
            name,
            alias: None,
            args: None,
            with_hints: vec![],
            version: None,
            with_ordinality: false,
            partitions: vec![],
            json_path: None,
            sample: None,
            index_hints: vec![],
        });
        known.or_else(|_| {
            let arguments = vec![lit(reference.to_quoted_string())];
            let source =
                self.context.context_provider().get_table_function_source(FindTable::NAME, arguments)?;
            LogicalPlanBuilder::scan(reference, source, None)?.build()
        })
    }
}

/// A file that the plan reads with the wrong separator.
fn unsplit_csv(plan: &LogicalPlan) -> Result<Option<TableReference>> {
    let mut found = None;
    plan.apply(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let [only] = &scan.source.schema().fields()[..]
            && only.name().contains([';', '\t', '|'])
            && source_as_provider(&scan.source)?.is::<ListingTable>()
        {
            found = Some(scan.table_name.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}

/// Whether a cast either keeps a value as it is, or fails.
fn keeps_values(from: &DataType, to: &DataType) -> bool {
    let (from, to) = (value_type(from), value_type(to));
    from == to
        || from.is_null()
        || (from.is_string() && to.is_string())
        || (from.is_integer() && to.is_integer())
        || comparison_coercion(from, to).is_some_and(|common| common == *to && !to.is_string())
}

/// Looks up a table by name. It is a table function because only those see the calling session's catalog.
#[derive(Debug)]
pub(crate) struct FindTable;

impl FindTable {
    pub const NAME: &str = "synopsis_find_table";
}

impl TableFunctionImpl for FindTable {
    fn call_with_args(&self, args: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let name = match args.exprs() {
            [Expr::Literal(name, _)] => name.try_as_str().flatten(),
            _ => None,
        };
        let Some(name) = name else { return plan_err!("{} takes the name of a table", Self::NAME) };
        let reference = TableReference::parse_str(name);
        let schema = state_of(args.session())?.schema_for_ref(reference.clone())?;
        // Planning is synchronous, so only a catalog that answers at once can be asked.
        match schema.table(reference.table()).now_or_never().transpose()? {
            Some(Some(table)) => Ok(table),
            Some(None) => {
                let names = schema.table_names();
                let hint = hint(reference.table(), names.iter().map(|name| quote_identifier(name)));
                plan_err!(
                    "there is no table {name}. {hint} A file goes in a subquery: (SELECT * FROM 'data.csv')"
                )
            }
            None => plan_err!(
                "{name} is a file or lies in a remote catalog, which only a subquery can reach: \
                 write (SELECT * FROM {name})"
            ),
        }
    }
}
