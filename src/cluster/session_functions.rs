//! Functions that follow a setting, as `to_timestamp` does the time zone.
//!
//! Such a function keeps the setting inside it, and a plan names the function only. An executor has one
//! registry for all sessions, so there each is made anew from the settings that come with the task.

use std::sync::Arc;

use arrow::datatypes::DataType;
use ballista_core::registry::BallistaFunctionRegistry;
use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature};

pub(super) fn follow_settings(functions: &BallistaFunctionRegistry) -> BallistaFunctionRegistry {
    let (mut scalar_functions, defaults) = (functions.scalar_functions.clone(), ConfigOptions::default());
    for function in scalar_functions.values_mut() {
        if function.inner().with_updated_config(&defaults).is_some() {
            *function = Arc::new(FollowsSettings(Arc::clone(function)).into());
        }
    }
    BallistaFunctionRegistry {
        scalar_functions,
        aggregate_functions: functions.aggregate_functions.clone(),
        window_functions: functions.window_functions.clone(),
        higher_order_functions: functions.higher_order_functions.clone(),
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct FollowsSettings(Arc<ScalarUDF>);

impl ScalarUDFImpl for FollowsSettings {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    /// Not asked on an executor, since a serialized plan carries its types.
    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let updated = self.0.inner().with_updated_config(&arguments.config_options);
        updated.as_ref().unwrap_or(&self.0).invoke_with_args(arguments)
    }
}
