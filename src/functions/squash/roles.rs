//! Which columns are continuous, and which are strata.
//!
//! By default that depends on how many distinct values a numeric column has, but a result's columns and
//! types must be known without reading data. So every column that may turn out continuous is returned,
//! in the type that it would have if it did.

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{DFSchema, Result};
use itertools::Itertools;

use crate::functions::Arguments;
use crate::numbers::value_type;
use crate::session::Caller;
use crate::squash::{Source, WEIGHT};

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
    pub async fn settle(&self, caller: &Caller, source: &Source) -> Result<(Vec<String>, Vec<String>)> {
        let having =
            |wanted| self.0.iter().filter(move |(_, role)| *role == wanted).map(|(f, _)| f.name().clone());
        let open = having(Role::Either).collect_vec();
        let counts = source.variety(caller, &open, 2).await?;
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
