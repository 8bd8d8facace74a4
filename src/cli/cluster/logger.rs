//! Prints what Ballista logs.

use log::{LevelFilter, Log, Metadata, Record};

use crate::cli::output::note;

struct Logger;

pub fn start(verbose: bool) {
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(if verbose { LevelFilter::Debug } else { LevelFilter::Warn });
    }
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        let target = metadata.target();
        let has_metrics = ["ballista_executor::metrics", "ballista_scheduler::display"].contains(&target);
        has_metrics || target.starts_with("ballista") && metadata.level() <= LevelFilter::Info
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            note(format_args!("{}: {}", record.level(), record.args()));
        }
    }

    fn flush(&self) {}
}
