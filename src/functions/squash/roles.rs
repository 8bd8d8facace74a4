//! Which columns are continuous, and which are categorical.
//!
//! By default that depends on how many distinct values a numeric column has, but a result's columns and
//! types must be known without reading data. So every column that may turn out continuous is returned,
//! in the type that it would have if it did.

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{Column, DFSchema, Result, plan_err};
use datafusion::logical_expr::{Expr, cast, ident};
use itertools::{Itertools, chain};
use synopsis_numerics::glm::Family;
use synopsis_numerics::squash::{Method, Options};

use super::written::Written;
use crate::columns::numbers::{expect_numeric, value_type};
use crate::exec::PassContext;
use crate::functions::framework::Arguments;
use crate::functions::framework::predictors::is_number;
use crate::functions::framework::tables::Table;
use crate::rows::{Source, WEIGHT};

/// The columns of a table to squash. Names are exact, and the defaults are those of `squash` in SQL.
#[derive(Debug, Clone, Default)]
pub struct SquashColumns {
    /// The columns whose moments are matched.
    pub continuous: Option<Vec<String>>,
    /// The categorical columns that are crossed: the moments match in each combination of their values.
    pub strata: Option<Vec<String>>,
    /// The categorical columns that are not crossed: totals and means match in each value of each.
    pub factors: Vec<String>,
    /// Numeric expressions whose sums match too.
    pub basis: Vec<Expr>,
    /// The number of rows that each row stands for.
    pub weight: Option<String>,
    /// What the likelihood method's regression predicts.
    pub response: Option<String>,
    /// What it predicts that from: columns, or numeric expressions. By default, the continuous columns.
    pub predictors: Option<Vec<Expr>>,
}

impl SquashColumns {
    /// The basis and the predictors.
    pub(super) fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.basis.iter().chain(self.predictors.iter().flatten())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Role {
    Continuous,
    Categorical,
    /// Continuous if it has more than two distinct values.
    Either,
}

/// The columns of a result, in order.
#[derive(Debug, Clone)]
pub(in crate::functions) struct Roles(Vec<(Field, Role)>);

impl Roles {
    /// Any of the `names` that is not listed as continuous is categorical, unless it may be so by default.
    pub fn new(
        names: impl Iterator<Item = String>,
        schema: &DFSchema,
        columns: &SquashColumns,
    ) -> Result<Self> {
        let role = |name: String| {
            let field = schema.field_with_unqualified_name(&name)?;
            let listed = chain!(columns.strata.iter().flatten(), &columns.factors).contains(&name);
            let role = match &columns.continuous {
                Some(continuous) if continuous.contains(&name) => Role::Continuous,
                None if value_type(field.data_type()).is_numeric() && !listed => Role::Either,
                _ => Role::Categorical,
            };
            Ok((Field::new(name, field.data_type().clone(), field.is_nullable()), role))
        };
        names.map(role).collect::<Result<_>>().map(Self)
    }

    /// The columns that a call of `squash` returns.
    pub(super) fn of_call(
        columns: &SquashColumns,
        written: &Written,
        table: &Table,
        options: &Options,
    ) -> Result<Self> {
        let schema = table.schema();
        let (mut continuous, strata) = (columns.continuous.clone(), &columns.strata);
        let (weight, response) = (columns.weight.as_ref(), columns.response.as_ref());
        let not_boolean = |name: &&String| {
            schema.fields().find(name).is_none_or(|(_, field)| !is_number(field.data_type()))
        };
        let numbers = chain!(continuous.iter().flatten(), weight, response.filter(not_boolean));
        expect_numeric(
            "columns, weight and response",
            &numbers.map(Column::from_name).collect_vec(),
            schema,
        )?;
        let is_numeric = |name: &String| {
            schema.fields().find(name).is_some_and(|(_, f)| value_type(f.data_type()).is_numeric())
        };
        let unlisted = schema.fields().iter().map(|field| field.name()).filter(|&name| Some(name) != weight);
        let listed = chain!(strata.iter().flatten(), &columns.factors).collect_vec();
        let mut names = match (strata, &continuous) {
            (_, Some(continuous)) => chain!(listed, continuous).cloned().collect_vec(),
            (Some(_), None) => {
                chain!(listed.clone(), unlisted.filter(|n| is_numeric(n) && !listed.contains(n)))
                    .cloned()
                    .collect()
            }
            (None, None) => {
                chain!(unlisted, listed.into_iter().filter(|&n| Some(n) == weight)).cloned().collect()
            }
        };
        if let Some(name) =
            names.iter().find(|name| schema.qualified_fields_with_unqualified_name(name).len() > 1)
        {
            return plan_err!("several columns are called {name}. Rename all but one with AS");
        }
        if let Some(name) = names.iter().duplicates().next() {
            return plan_err!("{name} is in both {}. Choose one", lists_with(columns, name));
        }
        // What the basis and the predictors are made of comes back too, or they could not be computed again.
        for used in columns.expressions().flat_map(Expr::column_refs).map(|column| &column.name).sorted() {
            if !names.contains(used) && Some(used) != response {
                names.push(used.clone());
                continuous.iter_mut().filter(|_| is_numeric(used)).for_each(|list| list.push(used.clone()));
            }
        }
        if names.is_empty() {
            return plan_err!("there are no columns to squash. List some in columns");
        }
        if chain!(&names, response).any(|name| name == WEIGHT) {
            let read = chain!(&names, response, weight).unique().cloned().collect_vec();
            let factors = Some(columns.factors.as_slice()).filter(|factors| !factors.is_empty());
            let lists =
                [("columns", continuous.as_deref()), ("strata", strata.as_deref()), ("factors", factors)];
            return plan_err!("{}", written.weight_clash(&table.sql, &read, lists));
        }
        if let Some(response) = response.filter(|response| !names.contains(response)) {
            names.push(response.clone());
            if is_numeric(response) && options.method != Method::Likelihood(Family::Binomial) {
                continuous.iter_mut().for_each(|continuous| continuous.push(response.clone()));
            }
        }
        Self::new(names.into_iter(), schema, &SquashColumns { continuous, ..columns.clone() })
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.iter().map(|(field, _)| field.name())
    }

    /// The columns for [`Source::select`]. Dictionaries are unpacked, since several batches' values together
    /// may be too many for their keys.
    pub fn values(&self) -> Vec<(String, Expr)> {
        let unpacked = |field: &Field| match field.data_type() {
            DataType::Dictionary(_, values) => cast(ident(field.name()), values.as_ref().clone()),
            _ => ident(field.name()),
        };
        self.0.iter().map(|(field, _)| (field.name().clone(), unpacked(field))).collect()
    }

    pub fn schema(&self, real_rows: bool) -> Schema {
        let field = |(field, role): &(Field, Role)| match real_rows || *role == Role::Categorical {
            true => field.clone(),
            false => field.clone().with_data_type(DataType::Float64),
        };
        let weight = Field::new(WEIGHT, DataType::Float64, false);
        Schema::new(self.0.iter().map(field).chain([weight]).collect_vec())
    }

    /// The continuous columns and the categorical ones.
    pub async fn settle(&self, context: &PassContext, source: &Source) -> Result<(Vec<String>, Vec<String>)> {
        let having =
            |wanted| self.0.iter().filter(move |(_, role)| *role == wanted).map(|(f, _)| f.name().clone());
        let open = having(Role::Either).collect_vec();
        let counts = source.variety(context, &open, 2).await?;
        let varied = open.into_iter().zip(counts).filter(|&(_, count)| count > 2).map(|(name, _)| name);
        let continuous = having(Role::Continuous).chain(varied).collect_vec();
        let categorical = self.names().filter(|name| !continuous.contains(name)).cloned().collect();
        Ok((continuous, categorical))
    }
}

/// The lists that have this name, as in "columns and strata".
fn lists_with(columns: &SquashColumns, name: &String) -> String {
    let lists = [
        ("columns", columns.continuous.as_ref()),
        ("strata", columns.strata.as_ref()),
        ("factors", Some(&columns.factors)),
    ];
    lists
        .iter()
        .filter(|(_, list)| list.is_some_and(|list| list.contains(name)))
        .map(|(option, _)| option)
        .join(" and ")
}

impl Arguments<'_> {
    /// The `columns` option.
    pub(in crate::functions) fn continuous(&mut self, schema: &DFSchema) -> Result<Option<Vec<String>>> {
        let columns = self.columns("columns", schema)?;
        self.expect_numeric("columns", columns.as_deref().unwrap_or_default(), schema)?;
        Ok(columns.map(|columns| columns.into_iter().map(|column| column.name).collect()))
    }
}
