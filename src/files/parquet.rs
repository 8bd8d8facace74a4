//! One schema for Parquet files that were written apart.

use std::slice;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::datasource::file_format::FileFormat;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStore};

pub(super) async fn schema(
    format: &dyn FileFormat,
    session: &dyn Session,
    store: &Arc<dyn ObjectStore>,
    files: &[ObjectMeta],
) -> Result<SchemaRef> {
    let options = &session.config_options().execution;
    let footers: Vec<_> =
        files.iter().map(|file| format.infer_schema(session, store, slice::from_ref(file))).collect();
    let schemas: Vec<_> =
        stream::iter(footers).buffered(options.meta_fetch_concurrency.into()).try_collect().await?;
    let mut merged = Schema::empty();
    for (file, schema) in files.iter().zip(schemas) {
        let plain = |field| without_dictionary(field, options.parquet.schema_force_view_types);
        let fields: Vec<_> = schema.fields().iter().map(plain).collect();
        merged = Schema::try_merge([merged, Schema::new_with_metadata(fields, schema.metadata.clone())])
            .map_err(|error| {
                plan_datafusion_err!("{} does not match the files before it. {error}", file.location)
            })?;
    }
    Ok(Arc::new(merged))
}

/// pandas gives a categorical the narrowest keys that one file needs, which the values of several overflow.
fn without_dictionary(field: &FieldRef, as_views: bool) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Dictionary(_, values) if values.is_string() && as_views => DataType::Utf8View,
        DataType::Dictionary(_, values) => values.as_ref().clone(),
        _ => return Arc::clone(field),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}
