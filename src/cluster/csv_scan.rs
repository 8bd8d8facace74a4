//! A scan of CSV files as bytes. DataFusion writes the files and the projection, and this adds the dialect.

use std::sync::Arc;

use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::from_proto::{
    parse_protobuf_file_scan_config, parse_table_schema_from_proto,
};
use datafusion_proto::physical_plan::to_proto::serialize_file_scan_config;
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::FileScanExecConf;
use prost::Message;

use crate::csv::CsvScan;
use crate::exec::portable::{read, write};

/// Gives `None` for any other operator.
pub(super) fn encode(
    node: &dyn ExecutionPlan,
    codec: &dyn PhysicalExtensionCodec,
    converter: &dyn PhysicalProtoConverterExtension,
) -> Option<Result<Vec<u8>>> {
    let files = node.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref::<FileScanConfig>()?;
    let dialect = &files.file_source.downcast_ref::<CsvScan>()?.dialect;
    Some(
        serialize_file_scan_config(files, codec, converter)
            .and_then(|files| write(&(dialect, files.encode_to_vec()))),
    )
}

pub(super) fn decode(
    bytes: &[u8],
    task: &TaskContext,
    codec: &dyn PhysicalExtensionCodec,
    converter: &dyn PhysicalProtoConverterExtension,
) -> Result<Arc<dyn ExecutionPlan>> {
    let (dialect, files): (_, Vec<u8>) = read(bytes)?;
    let files = FileScanExecConf::decode(files.as_slice())
        .map_err(|error| DataFusionError::External(error.into()))?;
    let scan = Arc::new(CsvScan::new(dialect, parse_table_schema_from_proto(&files)?));
    let context = PhysicalPlanDecodeContext::new(task, codec);
    Ok(DataSourceExec::from_data_source(parse_protobuf_file_scan_config(&files, &context, converter, scan)?))
}
