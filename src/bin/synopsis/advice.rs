//! Remedies for those of DataFusion's errors that a newcomer meets first, and that name none.

use crate::csv::INFERRED_ROWS;

pub fn on(error: &str) -> Option<String> {
    let is_called = |name: &&str| error.contains(&format!("Invalid function '{name}'"));
    if let Some(name) = datafusion_synopsis::table_functions().map(|(name, _)| name).find(is_called) {
        Some(format!("{name} gives a table, so it goes after FROM: SELECT * FROM {name}(…)"))
    } else if let Some(file) = missing_table(error).filter(|name| name.contains('.')) {
        Some(format!(
            "If {file} is meant as a file, it does not exist, is empty, or has an unknown extension"
        ))
    } else if error.contains("Error while parsing value") {
        Some(format!(
            "The types of a CSV file's columns are guessed from its first {INFERRED_ROWS} rows. Declare them with \
             CREATE EXTERNAL TABLE, or give it OPTIONS ('schema_infer_max_rec' '1000000000')"
        ))
    } else if error.contains("but received String") {
        Some(
            "A column of numbers is text if it holds NA or the like. TRY_CAST(x AS DOUBLE) makes those NULL"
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
