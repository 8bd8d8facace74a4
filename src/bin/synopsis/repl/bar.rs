//! The progress bar of a slow statement.

use std::time::Duration;

use datafusion_synopsis::{Progress, Stage};
use indicatif::{HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::Result;

/// A quicker statement shows no bar.
const PATIENCE: Duration = Duration::from_millis(300);
const BETWEEN_FRAMES: Duration = Duration::from_millis(80);
const STEPS: u64 = 1000;

/// Reveals a hidden bar, and draws it until dropped.
pub async fn show(bar: &ProgressBar, progress: &Progress) -> Result<()> {
    let with_share = ProgressStyle::with_template("{bar:30} {percent:>3}% {msg}, {elapsed}. Ctrl-C cancels")?;
    let without = ProgressStyle::with_template("{spinner} {msg}, {elapsed}. Ctrl-C cancels")?;
    bar.set_length(STEPS);
    tokio::time::sleep(PATIENCE).await;
    bar.set_draw_target(ProgressDrawTarget::stderr());
    loop {
        let (doing, share) = match progress.stage() {
            Some(Stage::Reading { rows: rows @ 1.., of }) => {
                (format!("{} rows read", HumanCount(rows as u64)), of.map(|of| rows as f64 / of as f64))
            }
            Some(Stage::Computing(share)) => ("computing".to_string(), (share > 0.0).then_some(share)),
            _ => ("working".to_string(), None),
        };
        bar.set_style(if share.is_some() { with_share.clone() } else { without.clone() });
        bar.update(|state| state.set_pos((share.unwrap_or(0.0).min(1.0) * STEPS as f64) as u64));
        bar.set_message(doing);
        tokio::time::sleep(BETWEEN_FRAMES).await;
    }
}
