//! Arrow values to member codes.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringArray, UInt32Array, make_array, new_empty_array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema};
use arrow::row::{RowConverter, SortField};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::Result;
use datafusion::common::utils::normalize_float_zero;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;

/// Numbers the distinct values of a column as they come. Values are equal when `GROUP BY` says so.
pub(crate) struct Encoder {
    data_type: DataType,
    /// The integers that floats are taken for, if they go by their bits.
    bits: Option<DataType>,
    values: Box<dyn GroupValues>,
    scratch: Vec<usize>,
}

impl Encoder {
    pub fn new(data_type: &DataType) -> Result<Self> {
        Self::with_bits(data_type, None)
    }

    /// An encoder that also tells -0 from 0, as `1 / x` and a cast to text do.
    pub fn bitwise(data_type: &DataType) -> Result<Self> {
        let bits = match data_type {
            DataType::Float16 => Some(DataType::UInt16),
            DataType::Float32 => Some(DataType::UInt32),
            DataType::Float64 => Some(DataType::UInt64),
            _ => None,
        };
        Self::with_bits(data_type, bits)
    }

    fn with_bits(data_type: &DataType, bits: Option<DataType>) -> Result<Self> {
        let schema =
            Schema::new(vec![Field::new("member", bits.as_ref().unwrap_or(data_type).clone(), true)]);
        let values = new_group_values(Arc::new(schema), &GroupOrdering::None)?;
        Ok(Self { data_type: data_type.clone(), bits, values, scratch: vec![] })
    }

    /// An encoder that gives `members` their positions as codes, and other values the codes after them.
    pub fn knowing(members: &ArrayRef) -> Result<Self> {
        let mut encoder = Self::bitwise(members.data_type())?;
        encoder.encode(members, &mut vec![])?;
        Ok(encoder)
    }

    /// Appends the code of each value to `codes`.
    pub fn encode(&mut self, values: &ArrayRef, codes: &mut Vec<u32>) -> Result<()> {
        self.scratch.clear();
        let values =
            self.bits.as_ref().map_or_else(|| Ok(Arc::clone(values)), |bits| retyped(values, bits))?;
        self.values.intern(&[values], &mut self.scratch)?;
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
        let values = self.values.emit(EmitTo::All)?.remove(0);
        if self.bits.is_some() { retyped(&values, &self.data_type) } else { Ok(values) }
    }
}

/// The same bits, as another type of the same layout.
pub(crate) fn retyped(values: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    Ok(make_array(values.to_data().into_builder().data_type(data_type.clone()).build()?))
}

pub(crate) fn has_negative_zero(values: &ArrayRef) -> bool {
    values.data_type().is_floating() && normalize_float_zero(values).to_data() != values.to_data()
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
