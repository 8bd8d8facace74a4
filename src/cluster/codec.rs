//! Carries the extension's functions and CSV scans from one process to another. All else is left to Ballista.

use std::sync::Arc;

use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF, WindowUDF};
use datafusion::physical_expr_common::physical_expr::proto_decode::PhysicalExprDecodeCtx;
use datafusion::physical_expr_common::physical_expr::proto_encode::PhysicalExprEncodeCtx;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};

use super::csv_scan;
use crate::columns::numbers::Checked;
use crate::exec::portable::{MARK, Portable, read, write};
use crate::ordered::bins::{BinOf, Bins};
use crate::rewrite::ErrorOf;
use crate::{cube, regression, rows, squash};

/// Every kind of pass that an executor may be sent.
fn passes() -> impl Iterator<Item = &'static Portable> {
    [cube::PASSES, rows::PASSES, regression::PASSES, squash::PASSES].into_iter().flatten()
}

#[derive(Debug)]
pub(super) struct Codec {
    host: Arc<dyn PhysicalExtensionCodec>,
}

impl Codec {
    pub fn over(host: Option<Arc<dyn PhysicalExtensionCodec>>) -> Arc<dyn PhysicalExtensionCodec> {
        Arc::new(Self { host: host.unwrap_or_else(|| Arc::new(BallistaPhysicalExtensionCodec::default())) })
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode_udf(&self, function: &ScalarUDF, bytes: &mut Vec<u8>) -> Result<()> {
        if let Some(binning) = function.inner().downcast_ref::<BinOf>() {
            return write(&binning.bins).map(|written| bytes.extend(written));
        }
        match function.inner().downcast_ref::<Checked>() {
            Some(checked) => write(&(&checked.column, &checked.rule)).map(|written| bytes.extend(written)),
            None => self.host.try_encode_udf(function, bytes),
        }
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        if !bytes.starts_with(MARK) {
            return self.host.try_decode_udf(name, bytes);
        }
        if name == BinOf::NAME {
            return Ok(Arc::new(read::<Bins>(bytes)?.udf()));
        }
        let (column, rule) = read(bytes)?;
        Ok(Arc::new(Checked::udf(column, rule)))
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, bytes: &mut Vec<u8>) -> Result<()> {
        match passes().find_map(|pass| (pass.write)(function)) {
            Some(written) => written.map(|written| bytes.extend(written)),
            None => self.host.try_encode_udaf(function, bytes),
        }
    }

    fn try_decode_udaf(&self, name: &str, bytes: &[u8]) -> Result<Arc<AggregateUDF>> {
        if let Some(pass) = passes().find(|pass| pass.name == name && bytes.starts_with(MARK)) {
            return (pass.read)(bytes).map(Arc::new);
        }
        match ErrorOf::functions().into_iter().find(|function| function.name() == name) {
            Some(function) => Ok(function),
            None => self.host.try_decode_udaf(name, bytes),
        }
    }

    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        match csv_scan::encode(node.as_ref(), self, converter) {
            Some(written) => written.map(|written| bytes.extend(written)),
            None => self.host.try_encode(node, bytes, converter),
        }
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if bytes.starts_with(MARK) {
            return csv_scan::decode(bytes, context, self, converter);
        }
        self.host.try_decode(bytes, inputs, context, converter)
    }

    fn try_encode_expr(
        &self,
        node: &Arc<dyn PhysicalExpr>,
        bytes: &mut Vec<u8>,
        context: &PhysicalExprEncodeCtx<'_>,
    ) -> Result<()> {
        self.host.try_encode_expr(node, bytes, context)
    }

    fn try_decode_expr(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn PhysicalExpr>],
        context: &PhysicalExprDecodeCtx<'_>,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        self.host.try_decode_expr(bytes, inputs, context)
    }

    fn try_encode_udwf(&self, function: &WindowUDF, bytes: &mut Vec<u8>) -> Result<()> {
        self.host.try_encode_udwf(function, bytes)
    }

    fn try_decode_udwf(&self, name: &str, bytes: &[u8]) -> Result<Arc<WindowUDF>> {
        self.host.try_decode_udwf(name, bytes)
    }

    fn try_encode_higher_order_function(&self, function: &HigherOrderUDF, bytes: &mut Vec<u8>) -> Result<()> {
        self.host.try_encode_higher_order_function(function, bytes)
    }

    fn try_decode_higher_order_function(&self, name: &str, bytes: &[u8]) -> Result<Arc<HigherOrderUDF>> {
        self.host.try_decode_higher_order_function(name, bytes)
    }
}
