//! The progress bar of a slow statement.

use std::time::Duration;

use crate::exec::Progress;
use crate::session::describe_stage;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::cli::error::Result;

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
        let (doing, share) = describe_stage(progress.stage());
        // The words go in the style, since a message would be drawn before or after its share.
        let gauge = if share.is_some() { "{bar:30} {percent:>3}%" } else { "{spinner}" };
        bar.set_style(ProgressStyle::with_template(&format!(
            "{gauge} {doing}, {{elapsed}}. Ctrl-C cancels"
        ))?);
        bar.update(|state| state.set_pos((share.unwrap_or(0.0) * STEPS as f64) as u64));
        tokio::time::sleep(BETWEEN_FRAMES).await;
    }
}
