//! Arrow values to member codes.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray, UInt32Array, new_empty_array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema};
use arrow::row::{RowConverter, SortField};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::Result;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;

/// Numbers the distinct values of a column as they come. Values are equal when `GROUP BY` says so.
pub(crate) struct Encoder {
    data_type: DataType,
    values: Box<dyn GroupValues>,
    scratch: Vec<usize>,
}

impl Encoder {
    pub fn new(data_type: &DataType) -> Result<Self> {
        let schema = Schema::new(vec![Field::new("member", data_type.clone(), true)]);
        let values = new_group_values(Arc::new(schema), &GroupOrdering::None)?;
        Ok(Self { data_type: data_type.clone(), values, scratch: vec![] })
    }

    /// An encoder that gives `members` their positions as codes, and other values the codes after them.
    pub fn knowing(members: &ArrayRef) -> Result<Self> {
        let mut encoder = Self::new(members.data_type())?;
        encoder.encode(members, &mut vec![])?;
        Ok(encoder)
    }

    /// Appends the code of each value to `codes`.
    pub fn encode(&mut self, values: &ArrayRef, codes: &mut Vec<u32>) -> Result<()> {
        self.scratch.clear();
        self.values.intern(std::slice::from_ref(values), &mut self.scratch)?;
        codes.extend(self.scratch.iter().map(|&code| code as u32));
        Ok(())
    }

    /// How many values have a code.
    pub fn distinct(&self) -> usize {
        self.values.len()
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        self.values.size()
    }

    /// The distinct values, by code.
    pub fn finish(mut self) -> Result<ArrayRef> {
        if self.values.is_empty() {
            return Ok(new_empty_array(&self.data_type));
        }
        Ok(self.values.emit(EmitTo::All)?.remove(0))
    }
}

/// Sorts members and renumbers `codes` to match, so that no model depends on the order of rows.
pub(crate) fn sort_members(members: &ArrayRef, codes: &mut [u32]) -> Result<ArrayRef> {
    let converter = RowConverter::new(vec![SortField::new(members.data_type().clone())])?;
    let rows = converter.convert_columns(std::slice::from_ref(members))?;
    let mut order: Vec<u32> = (0..members.len() as u32).collect();
    order.sort_unstable_by_key(|&member| rows.row(member as usize));
    let mut position = vec![0; order.len()];
    for (new, &old) in order.iter().enumerate() {
        position[old as usize] = new as u32;
    }
    for code in codes {
        *code = position[*code as usize];
    }
    decode(members, order)
}

/// The members with the given codes.
pub(crate) fn decode(members: &ArrayRef, codes: Vec<u32>) -> Result<ArrayRef> {
    Ok(take(members, &UInt32Array::from(codes), None)?)
}

/// Members as they print. NULL stays NULL.
pub(crate) fn as_text(members: &ArrayRef) -> Result<ArrayRef> {
    let formatter = ArrayFormatter::try_new(members, &FormatOptions::default())?;
    let nulls = members.logical_nulls();
    let text = |member| {
        let valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(member));
        valid.then(|| formatter.value(member).try_to_string()).transpose()
    };
    Ok(Arc::new((0..members.len()).map(text).collect::<Result<StringArray, _>>()?))
}
