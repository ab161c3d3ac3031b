//! The broker's log: `tracing` events, written to stderr by a thread of their own.

use std::env;
use std::io::{self, Write};
use std::sync::{Arc, OnceLock};

use anyhow::anyhow;
use tracing::Level;
use tracing_appender::non_blocking::{ErrorCounter, NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// Lines that may wait for a stalled stderr. Later ones are dropped and counted.
const QUEUED_LINES_MAX: usize = 4096;

/// Starts the log. Dropping the guard writes what is queued, waiting about a second at most.
pub(super) fn start() -> anyhow::Result<WorkerGuard> {
    let filter = filter(
        &env::var_os("ULLAGE_LOG")
            .unwrap_or_default()
            .to_string_lossy(),
    )?;
    let colour = super::output::takes_colour(&io::stderr());
    let (writer, guard) = never_blocking(io::stderr());
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(writer)
        .with_ansi(colour)
        .with_target(false)
        // It would report a dropped line by writing to stderr, from the thread that logs.
        .log_internal_errors(false);
    tracing_subscriber::registry()
        .with(filter)
        .with(lines)
        .try_init()?;
    Ok(guard)
}

fn filter(directives: &str) -> anyhow::Result<Targets> {
    let targets = match directives.trim() {
        "" => Targets::new(),
        text => text.parse().map_err(|cause| {
            anyhow!("ULLAGE_LOG={text:?}: {cause}; try `debug` or `warn,ullage_engine=debug`")
        })?,
    };
    // A misspelt level parses as a target, and must not silence everything else.
    let default = targets.default_level().unwrap_or(Level::INFO.into());
    // A quieter log keeps its audit trail, unless that is named.
    let audit = Targets::new().with_target(crate::audit::TARGET, Level::INFO);
    // The voter reports what matters, where Raft would report every heartbeat that is lost.
    let quiet = audit.with_target("openraft", LevelFilter::OFF);
    Ok(quiet.with_targets(targets).with_default(default))
}

fn never_blocking(out: impl Write + Send + 'static) -> (NonBlocking, WorkerGuard) {
    let dropped = Arc::new(OnceLock::new());
    let (writer, guard) = NonBlockingBuilder::default()
        .lossy(true)
        .buffered_lines_limit(QUEUED_LINES_MAX)
        .thread_name("log")
        .finish(GapReporter {
            out,
            dropped: Arc::clone(&dropped),
            reported: 0,
        });
    dropped.get_or_init(|| writer.error_counter());
    (writer, guard)
}

/// Says how many lines were dropped, each time the queue has drained.
struct GapReporter<W> {
    out: W,
    dropped: Arc<OnceLock<ErrorCounter>>,
    reported: usize,
}

impl<W: Write> Write for GapReporter<W> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.out.write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        let dropped = self.dropped.get().map_or(0, ErrorCounter::dropped_lines);
        if dropped > self.reported {
            let count = dropped - self.reported;
            writeln!(
                self.out,
                "{count} log lines were dropped: stderr was not read in time"
            )?;
            self.reported = dropped;
        }
        self.out.flush()
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    #[test]
    fn a_stalled_reader_costs_lines_and_the_log_says_how_many() {
        let (reader, pipe) = io::pipe().unwrap();
        let (mut writer, _guard) = never_blocking(pipe);
        let line = format!("{}\n", "x".repeat(1023));
        let sent = 2 * QUEUED_LINES_MAX;
        for _ in 0..sent {
            writer.write_all(line.as_bytes()).unwrap();
        }
        let mut lines = BufReader::new(reader)
            .lines()
            .map(Result::unwrap)
            .enumerate();
        let (kept, notice) = lines.find(|(_, line)| !line.starts_with('x')).unwrap();
        assert!(notice.starts_with(&format!("{} log lines were dropped", sent - kept)));
    }

    #[test]
    fn only_a_level_changes_the_default() {
        let shows = |text, level| filter(text).unwrap().would_enable("ullage", &level);
        assert!(shows("", Level::INFO) && !shows("", Level::DEBUG));
        assert!(shows("debug", Level::DEBUG) && !shows("warn", Level::INFO));
        assert!(shows("debgu", Level::INFO));
        let audits = |text| filter(text).unwrap().would_enable("audit", &Level::INFO);
        assert!(audits("error") && !audits("audit=off"));
        assert!(filter("ullage=loud").is_err());
    }
}
