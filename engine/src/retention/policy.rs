//! Decides, round by round, which files are retired and how fast their space is freed.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Ages, Holder, Inquiry, Level, Limits, LogContents, Reason, Urgency, Windows};
use crate::disk::Space;
use crate::{FileStart, LogFile, Now, Timestamp};

/// A file whose expiry the clock has put off by less than this is not worth a word.
const NOTABLE_HOLD: Duration = Duration::from_secs(10 * 60);
/// While another program is filling the disk it would take whatever was freed. Refusing sends can
/// be undone and deleting cannot, so unexpired files are kept until it has stopped, or for longer
/// if it took the whole disk: that is an accident, which someone may soon clear up.
const HOLD_AFTER_INTRUSION: Duration = Duration::from_secs(3);
const HOLD_WHEN_FILLED: Duration = Duration::from_secs(10 * 60);

#[derive(Clone, Debug)]
pub struct Rules {
    pub reserved_time: Duration,
    pub windows: Windows,
    pub limits: Limits,
    pub early: Early,
    /// One round deletes at most this many unexpired files.
    pub batch_files: usize,
    pub retain_unconsumed: bool,
    pub max_log_bytes: Option<u64>,
}

/// This says which unexpired files may be deleted when the disk is past [`Level::Force`].
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Early {
    Never,
    /// Those that every group has read may be deleted.
    Read,
    /// The oldest may be deleted, read or not.
    Any,
}

#[derive(Clone)]
pub struct Survey {
    pub space: Space,
    /// They are in the order of the log.
    pub files: Vec<LogFile>,
    /// This is retired and not yet freed. It counts as free when deciding what else to retire.
    pub trash_bytes: u64,
    /// The file system has refused to allocate, whatever its figures say, as with a quota.
    pub starved: bool,
    /// An operator asked for a deletion.
    pub requested: bool,
}

#[derive(Debug, Default)]
pub struct Decision {
    /// The oldest comes first. Any leading part of the list may be retired without the rest.
    pub retire: Vec<Retirement>,
    /// This says why less is retired than the limits ask for.
    pub obstacle: Option<Obstacle>,
    /// Only the open files are left to retire: seal them.
    pub seal_open_files: bool,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Retirement {
    pub file: LogFile,
    pub reason: Reason,
    pub time: Timestamp,
}

#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error(
        "other data takes {0} bytes of the disk, so deleting the log would not help; remove some of it"
    )]
    ForeignData(u64),
    #[error(
        "another program has just filled the disk, so unexpired files are kept for now; remove what it wrote"
    )]
    Intrusion,
    #[error(
        "cleanFileForciblyEnable=false keeps unexpired files; free some space, or lower fileReservedTime"
    )]
    NotForced,
    #[error(
        "unread messages hold the log: {0}. A larger disk also helps, and \
         cleanFileForciblyEnable=true deletes them unread"
    )]
    Held(Holder),
    #[error(
        "retainUnconsumed keeps the oldest file for {0}; consume those messages, or reset the group's offsets"
    )]
    Unread(String),
    #[error(
        "the oldest log file, {0}, has a second hard link, so deleting it would free nothing; remove that link"
    )]
    Linked(FileStart),
    #[error(
        "expiry is held, because the clock jumped or the broker was stopped for long, and that time \
         does not age a file; if the clock is right, run `ullage retention run --trust-clock`"
    )]
    ClockJump,
    #[error(
        "delayed or half messages wait in the oldest file, and cannot be moved out of it ({0}); free some space"
    )]
    Pending(String),
}

#[derive(Clone)]
pub struct Policy {
    pub(super) rules: Rules,
    pub ages: Ages,
    /// This says what other programs took of the disk when that last changed.
    foreign_bytes: Option<u64>,
    /// This says when it last rose.
    intruded_at: Option<Duration>,
    /// A requested deletion is still being freed.
    hurried: bool,
}

impl Survey {
    pub fn log_bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }

    /// Returns what is neither log nor trash.
    pub fn foreign_bytes(&self) -> u64 {
        self.space
            .used_bytes
            .saturating_sub(self.log_bytes() + self.trash_bytes)
    }
}

impl Decision {
    pub fn files(&self) -> Vec<FileStart> {
        self.retire.iter().map(|it| it.file.start).collect()
    }

    pub fn bytes(&self) -> u64 {
        self.retire.iter().map(|it| it.file.bytes).sum()
    }
}

impl Policy {
    pub fn new(rules: Rules, ages: Ages) -> Self {
        Self {
            rules,
            ages,
            foreign_bytes: None,
            intruded_at: None,
            hurried: false,
        }
    }

    /// What it has seen of the clock and the disk still holds.
    pub fn set_rules(&mut self, rules: Rules) {
        self.rules = rules;
    }

    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    /// Call it with each survey, before anything is decided from it. It returns the clock's jump, as
    /// [`Ages::observe`] does.
    pub fn observe(&mut self, survey: &Survey, now: Now) -> i64 {
        let jump = self.ages.observe(&survey.files, now);
        // The figures are not taken at one instant, so small changes are noise.
        let (bytes, noise) = (survey.foreign_bytes(), survey.space.total_bytes() / 25);
        let known = self.foreign_bytes;
        if known.is_none_or(|known| known.abs_diff(bytes) > noise) {
            self.foreign_bytes = Some(bytes);
            // The log never fills a disk, so one that is found full was filled by something else.
            if known.map_or(self.is_filled(survey.space), |known| bytes > known) {
                self.intruded_at = Some(now.steady);
            }
        }
        self.hurried = survey.requested || self.hurried && survey.trash_bytes > 0;
        jump
    }

    /// A tenth of the room that refusing sends should have kept is all that is left.
    fn is_filled(&self, space: Space) -> bool {
        let kept = self.rules.limits.min_free_bytes(Level::Refuse, space);
        space.free_bytes < (kept / 10).min(space.total_bytes() / 100)
    }

    /// Says whether expired files are deleted now.
    pub(super) fn is_due(&self, survey: &Survey, now: Timestamp) -> bool {
        let window = self.rules.windows.next(now);
        let free_bytes = survey.space.free_bytes + survey.trash_bytes;
        let is_short = |level| free_bytes < self.rules.limits.min_free_bytes(level, survey.space);
        window.is_some_and(|window| window.contains(&now))
            || survey.requested
            || survey.starved
            || Level::ALL.into_iter().any(is_short)
    }

    pub(super) fn is_over_cap(&self, log_bytes: u64) -> bool {
        self.rules.max_log_bytes.is_some_and(|cap| log_bytes > cap)
    }

    /// Returns the sealed files with their dates, oldest first.
    pub(super) fn by_age(&self, survey: &Survey) -> Vec<(Timestamp, LogFile)> {
        let dated = |file: &LogFile| Some((self.ages.date(file)?, *file));
        let mut sealed = Vec::from_iter(survey.files.iter().filter_map(dated));
        sealed.sort_by_key(|(date, file)| (*date, file.start));
        sealed
    }

    pub async fn decide<C: LogContents>(
        &self,
        survey: &Survey,
        now: Now,
        inquiry: &mut Inquiry<'_, C>,
    ) -> Result<Decision, C::Error> {
        let (rules, is_due) = (&self.rules, self.is_due(survey, now.wall));
        let goal = self.free_goal(survey, now);
        let (mut free_bytes, mut log_bytes) = (
            survey.space.free_bytes + survey.trash_bytes,
            survey.log_bytes(),
        );
        let is_short = |free_bytes| goal.as_ref().is_ok_and(|&goal| free_bytes < goal);
        let is_old = |time: Timestamp| time + rules.reserved_time <= now.wall;
        let (mut decision, mut unexpired) = (Decision::default(), 0);
        // Under `retainUnconsumed` the proposal ends at the first file that is held.
        let spares_unread = rules.early == Early::Read && !rules.retain_unconsumed;
        let mut held_bytes = BTreeMap::<Holder, u64>::new();
        for (date, file) in self.by_age(survey) {
            let is_over_cap = self.is_over_cap(log_bytes);
            let reason = if is_old(date) && (is_due || is_over_cap) {
                Reason::Expired
            } else if is_short(free_bytes) && (rules.early == Early::Any || !is_over_cap) {
                Reason::DiskPressure
            } else if is_over_cap {
                Reason::RetentionBytes
            } else {
                break;
            };
            if reason == Reason::DiskPressure && spares_unread {
                let holder = match inquiry.holder(file.start).await {
                    // An index may be rebuilt only once the files before it have made room.
                    Err(_) if !decision.retire.is_empty() => return Ok(decision),
                    holder => holder?,
                };
                if let Some(holder) = holder {
                    *held_bytes.entry(holder).or_default() += file.bytes;
                    continue;
                }
                if !held_bytes.is_empty() && !inquiry.may_go_out_of_turn(file.start) {
                    continue;
                }
            }
            if reason != Reason::Expired {
                unexpired += 1;
                if file.linked || unexpired > rules.batch_files {
                    decision.obstacle = file.linked.then_some(Obstacle::Linked(file.start));
                    return Ok(decision);
                }
            }
            free_bytes += if file.linked { 0 } else { file.bytes };
            log_bytes -= file.bytes;
            decision.retire.push(Retirement {
                file,
                reason,
                time: now.wall,
            });
        }

        let limit = |level| rules.limits.min_free_bytes(level, survey.space);
        let open = survey.files.iter().filter(|file| file.newest.is_none());
        let is_much_open = open.map(|it| it.bytes).sum::<u64>() > survey.space.total_bytes() / 100;
        let is_refusing = free_bytes < limit(Level::Refuse);
        let is_worth_sealing = match held_bytes.is_empty() {
            // Files that were read cost nothing, so they are deleted before any send is refused.
            true => is_refusing || is_much_open && spares_unread,
            // Behind held files, sealing again and again would only make many small ones.
            false => is_refusing && is_much_open,
        };
        decision.seal_open_files =
            self.is_over_cap(log_bytes) || is_short(free_bytes) && is_worth_sealing;
        let is_held_by_clock = survey.files.iter().any(|file| {
            self.ages.held_for(file) > NOTABLE_HOLD
                && file.newest.is_some_and(is_old)
                && !self.ages.date(file).is_some_and(is_old)
        });
        // A file behind one with a time from the future stays even then, and is not called held.
        let is_held_by_clock = is_held_by_clock && {
            let mut trusted = self.ages.clone();
            trusted.trust_clock(&survey.files);
            let is_released = |it| {
                trusted.date(it).is_some_and(is_old) && !self.ages.date(it).is_some_and(is_old)
            };
            survey.files.iter().any(is_released)
        };
        decision.obstacle = is_held_by_clock.then_some(Obstacle::ClockJump);
        if free_bytes < limit(Level::Force).max(limit(Level::Refuse)) {
            let holder = held_bytes.into_iter().max_by_key(|&(_, bytes)| bytes);
            let held = holder.map(|(holder, _)| Obstacle::Held(holder));
            decision.obstacle = match goal {
                Ok(_) | Err(Obstacle::NotForced) if is_held_by_clock => decision.obstacle,
                goal => goal.err().or(held),
            };
        }
        Ok(decision)
    }

    /// Returns how much should be free even at the cost of unexpired files, or why none of them may go.
    fn free_goal(&self, survey: &Survey, now: Now) -> Result<u64, Obstacle> {
        let (space, limits) = (survey.space, self.rules.limits);
        let without_log = space.total_bytes() - survey.foreign_bytes();
        // If other data alone is past the first of these, keep the log as long as sends go on.
        let goals = [Level::Force, Level::Refuse].map(|level| limits.min_free_bytes(level, space));
        let goal = goals.into_iter().filter(|&goal| goal <= without_log).max();
        let goal = goal
            .filter(|&goal| goal >= goals[1])
            .ok_or(Obstacle::ForeignData(survey.foreign_bytes()))?;
        let hold = if self.is_filled(space) {
            HOLD_WHEN_FILLED
        } else {
            HOLD_AFTER_INTRUSION
        };
        if self.rules.early == Early::Never {
            Err(Obstacle::NotForced)
        } else if self.intruded_at.is_some_and(|at| now.steady < at + hold) {
            Err(Obstacle::Intrusion)
        } else {
            Ok(goal)
        }
    }

    pub fn urgency(&self, space: Space, starved: bool, now: Now) -> Urgency {
        let is_past = |level| self.rules.limits.is_past(level, space);
        let window = self
            .rules
            .windows
            .next(now.wall)
            .filter(|window| window.contains(&now.wall));
        if starved || Level::ALL.into_iter().any(is_past) {
            Urgency::Pressed
        } else if let Some(window) = window.filter(|_| !self.hurried) {
            Urgency::Until(now.steady + window.end.since(now.wall))
        } else {
            Urgency::Prompt
        }
    }
}
