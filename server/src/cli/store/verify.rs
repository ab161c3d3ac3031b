//! `ullage store verify`.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;
use ullage_engine::inspection::{Damage, Pace, Part};

use crate::cli::output::{self, counted, human_bytes};
use crate::serve;

/// The most findings that the JSON lists. It counts them all.
const MAX_LISTED: usize = 100_000;

/// Check every record, index and saved file; exit with 0 if sound, 1 if damaged, 2 if unable
///
/// It also checks that some file holds every offset that has not expired. Each finding has a part:
///
/// log: a damaged record or end marker, or a file of the wrong length. Consumers step over a
/// damaged record. Restore the file from a backup, or send the message again.
///
/// index: one that is missing, damaged or at odds with its log file. Delete it, and the next start
/// rebuilds it.
///
/// config: a saved file or its backup is unreadable or missing. If neither is sound, restore one or
/// move both away. A damaged journal of leases needs nothing: the next start empties it.
///
/// queue: offsets that are in no file. Restore the file, if one is missing.
///
/// A write that a crash left unfinished is not damage. If a power cut tore it so that a later
/// record survived an earlier one, the next start leaves a gap in that queue, which is reported
/// from then on.
///
/// JSON: {files, unsealed_files, records, record_bytes, findings, damage}. records counts the
/// intact ones. damage lists the first 100,000 findings as {part, file, byte, topic, queue, from,
/// to, problem}, with null for what does not apply or is not known. The lost offsets run from
/// `from` up to, but without, `to`.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ullage store verify ./store")]
pub(super) struct Verify {
    /// The store: the directory that storePathRootDir names
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Report {
    files: u64,
    unsealed_files: u64,
    records: u64,
    record_bytes: u64,
    findings: u64,
    damage: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    part: Part,
    /// The path is relative to the store.
    file: Option<String>,
    byte: Option<u64>,
    topic: Option<Arc<str>>,
    queue: Option<u32>,
    from: Option<u64>,
    to: Option<u64>,
    problem: String,
}

impl Verify {
    /// Says whether the store is sound.
    pub(super) fn run(self) -> anyhow::Result<bool> {
        let mut store = super::open(&self.directory)?;
        serve::load_saved_files(store.volume())?;
        if let Ok(log) = std::fs::read_link(self.directory.join("commitlog")) {
            output::note(format_args!(
                "The log is outside this directory, in {log:?}."
            ));
        }
        let files = store.files().to_vec();
        let sizes = files.iter().map(|&file| store.bytes_to_read(file));
        let bar = output::progress_bar("Checking", sizes.sum::<Result<_, _>>()?)?;
        let shown = bar.clone();
        let pace: Pace = Arc::new(move |bytes| {
            shown.inc(bytes as u64);
            true
        });

        let (mut report, mut printed) = (Report::default(), Ok(()));
        let mut has_bad_index = false;
        let mut note = |damage: Damage| {
            report.findings += 1;
            has_bad_index |= damage.part == Part::Index;
            if !self.json && printed.is_ok() {
                let line = output::escape(damage.to_string()) + "\n";
                printed = bar.suspend(|| output::print_aside(&line));
            } else if self.json && report.damage.len() < MAX_LISTED {
                report.damage.push(self.finding(damage));
            }
        };
        store.take_config_damage().into_iter().for_each(&mut note);
        for file in files {
            let checked = store.check(file, &pace, &mut |_| {}, &mut note)?;
            report.files += 1;
            report.unsealed_files += u64::from(checked.is_unsealed);
            report.records += checked.records;
            report.record_bytes += checked.record_bytes;
        }
        store.gaps().into_iter().for_each(&mut note);
        bar.finish_and_clear();
        printed?;

        output::print_aside(&match self.json {
            true => output::json_line(&report)?,
            false => report.summary(has_bad_index),
        })?;
        Ok(report.findings == 0)
    }

    fn finding(&self, damage: Damage) -> Finding {
        let file = damage.path.as_ref().map(|path| {
            let relative = path.strip_prefix(&self.directory).unwrap_or(path);
            relative.to_string_lossy().into_owned()
        });
        let (queue, offsets) = damage.messages.unzip();
        Finding {
            part: damage.part,
            file,
            byte: damage.byte,
            queue: queue.as_ref().map(|queue| queue.id),
            topic: queue.map(|queue| queue.topic),
            from: offsets.as_ref().map(|offsets| offsets.start.0),
            to: offsets.map(|offsets| offsets.end.0),
            problem: damage.problem,
        }
    }
}

impl Report {
    fn summary(&self, has_bad_index: bool) -> String {
        let verdict = match self.findings {
            0 => "No damage".to_owned(),
            count => format!("Damage in {}", counted(count, "place")),
        };
        let mut text = format!(
            "{verdict}: {} ({}) in {}.\n",
            counted(self.records, "intact record"),
            human_bytes(self.record_bytes),
            counted(self.files, "log file"),
        );
        if self.unsealed_files > 0 {
            let files = counted(self.unsealed_files, "file");
            text += &format!(
                "The broker did not stop cleanly, or has not run since an import; its next start will seal {files}.\n"
            );
        }
        if has_bad_index {
            text += "Delete a damaged index, and the next start rebuilds it.\n";
        }
        text
    }
}
