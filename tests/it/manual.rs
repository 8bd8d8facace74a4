//! The manual's pages show what their examples return.

use datafusion::prelude::SessionContext;
use itertools::Itertools;

use crate::common::{run, session, texts};

/// Runs each example, and compares its last result with the table that follows it, if one does. Gives their number.
pub async fn run_page(ctx: &SessionContext, page: &str) -> usize {
    let mut compared = 0;
    for (sql, after) in page.split("```sql\n").skip(1).filter_map(|block| block.split_once("```")) {
        let mut batches = vec![];
        for statement in sql.split_terminator(";\n") {
            batches = run(ctx, statement).await;
        }
        let table = after.trim_start().lines().take_while(|line| line.starts_with('|'));
        let mut shown = table.map(|line| line.trim_matches('|').split('|').map(str::trim).collect_vec());
        let Some(header) = shown.next() else { continue };
        assert_eq!(header, batches[0].schema().fields().iter().map(|field| field.name()).collect_vec());
        assert_eq!(texts(&batches), shown.skip(1).collect_vec(), "{sql}");
        compared += 1;
    }
    compared
}

#[tokio::test(flavor = "multi_thread")]
async fn the_concepts_and_the_tutorial_show_what_their_examples_return() {
    assert_eq!(run_page(&session(), include_str!("../../docs/concepts.md")).await, 2);
    assert_eq!(run_page(&session(), include_str!("../../docs/tutorial.md")).await, 6);
}
