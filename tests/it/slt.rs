//! Runs the sqllogictest files in `tests/slt`, each in a session of its own.
//!
//! `SLT=name` runs only the files whose name contains `name`.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use datafusion::common::DataFusionError;
use datafusion::prelude::SessionContext;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

use crate::common::{session, texts, try_run};

struct Local(SessionContext);

#[async_trait]
impl AsyncDB for Local {
    type Error = DataFusionError;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, DataFusionError> {
        let batches = try_run(&self.0, sql).await?;
        Ok(DBOutput::Rows { types: vec![], rows: texts(&batches) })
    }

    async fn shutdown(&mut self) {}
}

fn scripts() -> Vec<PathBuf> {
    let wanted = std::env::var("SLT").unwrap_or_default();
    let files = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/slt").read_dir().unwrap();
    let is_wanted =
        |path: &PathBuf| path.is_file() && path.file_name().unwrap().to_string_lossy().contains(&wanted);
    let scripts: Vec<_> = files.map(|file| file.unwrap().path()).filter(is_wanted).collect();
    assert!(!scripts.is_empty());
    scripts
}

#[tokio::test(flavor = "multi_thread")]
async fn scripts_pass() {
    run_scripts(|| async { Ok(Local(session())) }).await;
}

pub async fn run_scripts<D: AsyncDB, F: Future<Output = Result<D, D::Error>>>(connect: impl Fn() -> F) {
    let mut failures = vec![];
    for script in scripts() {
        let mut runner = Runner::new(&connect);
        for record in sqllogictest::parse_file(script).unwrap() {
            failures
                .extend(runner.run_async(record).await.err().map(|error| error.display(false).to_string()));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
