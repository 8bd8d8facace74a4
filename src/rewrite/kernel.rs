//! A Rust closure as a function in a plan, for the steps of an answer that SQL has no words for.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use datafusion::common::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

type Body = Arc<dyn Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync>;

pub(super) struct Kernel {
    name: &'static str,
    result: FieldRef,
    body: Body,
    signature: Signature,
}

impl Kernel {
    pub fn call(
        name: &'static str,
        arguments: Vec<Expr>,
        result: FieldRef,
        body: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Expr {
        let signature = Signature::any(arguments.len(), Volatility::Immutable);
        ScalarUDF::new_from_impl(Self { name, result, body: Arc::new(body), signature }).call(arguments)
    }

    /// A `DOUBLE` from each row of numbers, in which NULL is 0.
    pub fn by_row(
        name: &'static str,
        arguments: Vec<Expr>,
        body: impl Fn(&[f64]) -> Option<f64> + Send + Sync + 'static,
    ) -> Expr {
        Self::call(name, arguments, nullable(DataType::Float64), move |arguments| {
            let columns = arguments.iter().map(floats).collect::<Result<Vec<_>>>()?;
            let mut values = vec![];
            let value = |row: usize| {
                values.clear();
                values.extend(
                    columns.iter().map(|column| if column.is_valid(row) { column.value(row) } else { 0.0 }),
                );
                body(&values)
            };
            Ok(Arc::new((0..arguments[0].len()).map(value).collect::<Float64Array>()))
        })
    }

    /// The same values, in a column that may be NULL and of which nothing else is known. DataFusion's logical and
    /// physical plans disagree on whether some expressions can be NULL, and an aggregate over one then fails.
    pub fn opaque(value: Expr, data_type: DataType) -> Expr {
        let wanted = data_type.clone();
        Self::call("value", vec![value], nullable(data_type), move |values| Ok(cast(&values[0], &wanted)?))
    }
}

pub(super) fn nullable(data_type: DataType) -> FieldRef {
    Arc::new(Field::new("value", data_type, true))
}

/// The optimizer may have put an untyped NULL in an argument's place, so this casts.
pub(super) fn floats(values: &ArrayRef) -> Result<Float64Array> {
    Ok(cast(values, &DataType::Float64)?.as_primitive::<Float64Type>().clone())
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.body, &other.body)
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.body).cast::<()>().hash(state);
    }
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.data_type().clone())
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::clone(&self.result))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arguments = args.args.into_iter().map(|argument| argument.into_array(args.number_rows));
        (self.body)(&arguments.collect::<Result<Vec<_>>>()?).map(ColumnarValue::Array)
    }
}
