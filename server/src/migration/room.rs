//! Says before a move whether the disk is large enough, for the move itself and for what follows.

use std::time::Duration;

use ullage_engine::disk::Space;
use ullage_engine::migration::{Ingest, Room};
use ullage_engine::retention::{Early, Level, Rules};

use crate::human::{human_bytes, human_duration};

/// A message with a key takes about this much in Ullage's two indexes, and in RocketMQ's.
const INDEX_BYTES_OF_MESSAGE: u64 = 48;
/// A shorter stretch of the log says little of the days to come.
const MIN_INGEST_TIME: Duration = Duration::from_secs(10 * 60);

/// The log that is to move.
pub(super) struct Load {
    pub(super) log_bytes: u64,
    /// What is copied even where files are linked.
    pub(super) open_bytes: u64,
    /// No file can be linked, wherever the new log is.
    pub(super) is_rewritten: bool,
    pub(super) messages: u64,
}

impl Load {
    fn added_bytes(&self, room: Room) -> u64 {
        let copied = match room.links {
            true => self.open_bytes,
            false => self.log_bytes,
        };
        copied + self.messages * INDEX_BYTES_OF_MESSAGE
    }

    pub(super) fn shortfall(&self, room: Room) -> Option<String> {
        let (added, free) = (self.added_bytes(room), room.space.free_bytes);
        let cure = match (room.links || self.is_rewritten, room.has_source) {
            (true, _) => "Free some space",
            (false, true) => "Run it as root, on a file system with ACLs, so that files are linked",
            (false, false) => {
                "Put the new log on the old one's file system, so that files are linked"
            }
        };
        (added > free).then(|| {
            format!(
                "The new store needs about {}, and its disk has {} free. {cure}.",
                human_bytes(added),
                human_bytes(free)
            )
        })
    }

    /// What Ullage will run into under these `rules`. `holder` has not read the oldest file.
    pub(super) fn outlook(
        &self,
        room: Room,
        rules: &Rules,
        ingest: Option<Ingest>,
        holder: Option<&str>,
    ) -> Vec<String> {
        let added = self.added_bytes(room).min(room.space.free_bytes);
        let after = Space {
            used_bytes: room.space.used_bytes + added,
            free_bytes: room.space.free_bytes - added,
        };
        let kept_free = rules.limits.min_free_bytes(Level::Refuse, after);
        let limit = rules.limits.describe(Level::Refuse);
        let mut warnings = Vec::new();
        if after.free_bytes < kept_free {
            warnings.push(format!(
                "The disk will be {}% full, and sends are refused {limit}. Free some space before \
                 you start Ullage.",
                after.used_percent()
            ));
        }
        let Some(ingest) = ingest.filter(|it| it.time >= MIN_INGEST_TIME) else {
            return warnings;
        };
        let rate = ingest.bytes as f64 / ingest.time.as_secs_f64();
        let time_for =
            |bytes: u64| human_duration(Duration::from_secs((bytes as f64 / rate) as u64));
        let wanted = (rate * rules.reserved_time.as_secs_f64()) as u64;
        // Removing RocketMQ's store gives back what was copied from it on the same disk.
        let given_back = if room.has_source { added } else { 0 };
        let capacity = (self.log_bytes + given_back + after.free_bytes).saturating_sub(kept_free);
        if wanted <= capacity {
            return warnings;
        }
        let mut text = format!(
            "The disk is too small for fileReservedTime. At {} an hour, {} hours take {}; it has room \
             for {}, which is {} of messages. ",
            human_bytes((rate * 3600.0) as u64),
            rules.reserved_time.as_secs() / 3600,
            human_bytes(wanted),
            human_bytes(capacity),
            time_for(capacity),
        );
        text += &match (rules.early, holder) {
            (Early::Any, _) => {
                "With cleanFileForciblyEnable=true older ones are deleted, read or not.".to_owned()
            }
            (Early::Never, _) => {
                "With cleanFileForciblyEnable=false, sends are then refused.".to_owned()
            }
            (Early::Read, holder) => format!(
                "RocketMQ then deletes unread messages. Ullage refuses sends instead, once a group is \
                 that far behind or a topic has no group{}. Use a larger disk, lower fileReservedTime, \
                 or set cleanFileForciblyEnable=true for RocketMQ's rule.",
                holder.map_or(String::new(), |it| format!(
                    "; {it} holds the oldest file now"
                ))
            ),
        };
        warnings.push(text);
        if room.links {
            warnings.push(format!(
                "Remove RocketMQ's store within {} of starting Ullage. Until then the linked files \
                 cannot be freed, and sends are refused {limit}.",
                time_for(after.free_bytes.saturating_sub(kept_free))
            ));
        }
        warnings
    }
}
