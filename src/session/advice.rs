//! Remedies for those of DataFusion's errors that a newcomer meets first, and that name none.

use std::fmt::Display;

use crate::functions::table_functions;

/// An error's message, with a remedy on a line of its own if one is known.
pub fn with_advice(error: impl Display) -> String {
    let message = error.to_string();
    on(&message).map_or(message.clone(), |advice| format!("{message}\n{advice}"))
}

fn on(error: &str) -> Option<String> {
    let is_called = |name: &&str| error.contains(&format!("Invalid function '{name}'"));
    if let Some(name) = table_functions().map(|(name, _)| name).find(is_called) {
        Some(format!("{name} gives a table, so it goes after FROM: SELECT * FROM {name}(…)"))
    } else if let Some(file) = missing_table(error).filter(|name| name.contains('.')) {
        Some(format!(
            "If {file} is meant as a file, it does not exist, is empty, or has an unknown extension"
        ))
    } else if error.contains("but received String") {
        Some("CAST(x AS DOUBLE) converts text, and names the first value that is not a number".to_string())
    } else if error.contains("HTTP error: builder error") {
        Some(
            "An endpoint that starts with http:// needs AWS_ALLOW_HTTP=true or AZURE_ALLOW_HTTP=true"
                .to_string(),
        )
    } else if error.contains("Not valid JSON") {
        Some(
            "If the file is one array, SET datafusion.optimizer.repartition_file_scans = false, and give CREATE \
             EXTERNAL TABLE … STORED AS JSON the OPTIONS ('newline_delimited' 'false')"
                .to_string(),
        )
    } else {
        None
    }
}

/// Without its catalog and schema.
fn missing_table(error: &str) -> Option<&str> {
    error.split_once("table '")?.1.split_once("' not found")?.0.splitn(3, '.').nth(2)
}
