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
        // The words go in the style, since a message would be drawn before or after its share.
        let gauge = if share.is_some() { "{bar:30} {percent:>3}%" } else { "{spinner}" };
        bar.set_style(ProgressStyle::with_template(&format!(
            "{gauge} {doing}, {{elapsed}}. Ctrl-C cancels"
        ))?);
        bar.update(|state| state.set_pos((share.unwrap_or(0.0).min(1.0) * STEPS as f64) as u64));
        tokio::time::sleep(BETWEEN_FRAMES).await;
    }
}
