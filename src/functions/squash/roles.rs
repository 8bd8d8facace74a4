//! Which columns are continuous, and which are strata.
//!
//! By default that depends on how many distinct values a numeric column has, but a result's columns and
//! types must be known without reading data. So every column that may turn out continuous is returned,
//! in the type that it would have if it did.

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{Column, DFSchema, Result, plan_err};
use itertools::{Itertools, chain};
use synopsis_numerics::glm::Family;
use synopsis_numerics::squash::{Method, Options};

use super::SquashColumns;
use super::written::Written;
use crate::columns::numbers::{expect_numeric, value_type};
use crate::exec::PassContext;
use crate::functions::framework::Arguments;
use crate::functions::framework::tables::Table;
use crate::functions::glm_fit::is_number;
use crate::rows::{Source, WEIGHT};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Role {
    Continuous,
    Stratum,
    /// Continuous if it has more than two distinct values.
    Either,
}

/// The columns of a result, in order.
#[derive(Debug, Clone)]
pub(in crate::functions) struct Roles(Vec<(Field, Role)>);

impl Roles {
    /// Any of the `names` that neither list has is a stratum, unless it may be continuous by default.
    pub fn new(
        names: impl Iterator<Item = String>,
        schema: &DFSchema,
        continuous: Option<Vec<String>>,
        strata: Option<&[String]>,
    ) -> Result<Self> {
        let role = |name: String| {
            let field = schema.field_with_unqualified_name(&name)?;
            let open =
                value_type(field.data_type()).is_numeric() && !strata.unwrap_or_default().contains(&name);
            let role = match &continuous {
                Some(continuous) if continuous.contains(&name) => Role::Continuous,
                None if open => Role::Either,
                _ => Role::Stratum,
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
        let mut names = match (strata, &continuous) {
            (_, Some(continuous)) => chain!(strata.iter().flatten(), continuous).cloned().collect_vec(),
            (Some(strata), None) => {
                chain!(strata, unlisted.filter(|n| is_numeric(n) && !strata.contains(n))).cloned().collect()
            }
            (None, None) => unlisted.cloned().collect(),
        };
        if let Some(name) =
            names.iter().find(|name| schema.qualified_fields_with_unqualified_name(name).len() > 1)
        {
            return plan_err!("several columns are called {name}. Rename all but one with AS");
        }
        if let Some(name) = names.iter().duplicates().next() {
            return plan_err!("{name} is in both columns and strata. Choose one");
        }
        if names.is_empty() {
            return plan_err!("there are no columns to squash. List some in columns");
        }
        if chain!(&names, response).any(|name| name == WEIGHT) {
            let read = chain!(&names, response, weight).unique().cloned().collect_vec();
            let lists = [("columns", continuous.as_deref()), ("strata", strata.as_deref())];
            return plan_err!("{}", written.weight_clash(&table.sql, &read, lists));
        }
        if let Some(response) = response.filter(|response| !names.contains(response)) {
            names.push(response.clone());
            if is_numeric(response) && options.method != Method::Likelihood(Family::Binomial) {
                continuous.iter_mut().for_each(|continuous| continuous.push(response.clone()));
            }
        }
        Self::new(names.into_iter(), schema, continuous, strata.as_deref())
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.iter().map(|(field, _)| field.name())
    }

    pub fn schema(&self, real_rows: bool) -> Schema {
        let field = |(field, role): &(Field, Role)| match real_rows || *role == Role::Stratum {
            true => field.clone(),
            false => field.clone().with_data_type(DataType::Float64),
        };
        let weight = Field::new(WEIGHT, DataType::Float64, false);
        Schema::new(self.0.iter().map(field).chain([weight]).collect_vec())
    }

    /// The continuous columns and the strata.
    pub async fn settle(&self, context: &PassContext, source: &Source) -> Result<(Vec<String>, Vec<String>)> {
        let having =
            |wanted| self.0.iter().filter(move |(_, role)| *role == wanted).map(|(f, _)| f.name().clone());
        let open = having(Role::Either).collect_vec();
        let counts = source.variety(context, &open, 2).await?;
        let varied = open.into_iter().zip(counts).filter(|&(_, count)| count > 2).map(|(name, _)| name);
        let continuous = having(Role::Continuous).chain(varied).collect_vec();
        let strata = self.names().filter(|name| !continuous.contains(name)).cloned().collect();
        Ok((continuous, strata))
    }
}

impl Arguments<'_> {
    /// The `columns` option.
    pub(in crate::functions) fn continuous(&mut self, schema: &DFSchema) -> Result<Option<Vec<String>>> {
        let columns = self.columns("columns", schema)?;
        self.expect_numeric("columns", columns.as_deref().unwrap_or_default(), schema)?;
        Ok(columns.map(|columns| columns.into_iter().map(|column| column.name).collect()))
    }
}
