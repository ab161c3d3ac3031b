//! Decides, round by round, which files are retired and how fast their space is freed.

use std::time::Duration;

use super::{Level, Limits, Loss, Reason, Urgency, Windows};
use crate::disk::Space;
use crate::{FileStart, LogFile, Now, Timestamp};

/// The two clocks drift apart by far less between rounds.
const CLOCK_JUMP: Duration = Duration::from_secs(10 * 60);
const HOLD_AFTER_CLOCK_JUMP: Duration = Duration::from_secs(24 * 3600);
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
    /// Whether unexpired files may go when the disk is past [`Level::Force`].
    pub force: bool,
    /// How many unexpired files go in one round at most.
    pub batch_files: usize,
    pub retain_unconsumed: bool,
    pub max_log_bytes: Option<u64>,
}

pub struct Survey {
    pub space: Space,
    pub files: Vec<LogFile>,
    /// Retired and not yet freed. It counts as free when deciding what else to retire.
    pub trash_bytes: u64,
    /// The file system has refused to allocate, whatever its figures say, as with a quota.
    pub starved: bool,
    /// An operator asked for a deletion.
    pub requested: bool,
}

#[derive(Debug, Default)]
pub struct Decision {
    /// Oldest first. Any leading part of the list may be retired without the rest.
    pub retire: Vec<(LogFile, Reason)>,
    /// Why less is retired than the limits ask for.
    pub obstacle: Option<Obstacle>,
    /// Only the open files are left to retire: seal them.
    pub seal_open_files: bool,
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
        "retainUnconsumed keeps the oldest file for {0}; consume those messages, or reset the group's offsets"
    )]
    Unread(String),
    #[error(
        "the oldest log file, {0}, has a second hard link, so deleting it would free nothing; remove that link"
    )]
    Linked(FileStart),
    #[error(
        "the wall clock jumped, so no file expires for a day; restart the broker if the clock is right"
    )]
    ClockJump,
    #[error(
        "delayed or half messages wait in the oldest file, and cannot be moved out of it ({0}); free some space"
    )]
    Pending(String),
}

#[derive(Clone)]
pub struct Policy {
    rules: Rules,
    last_round: Option<Now>,
    ageless_until: Duration,
    /// What other programs took of the disk when that last changed.
    foreign_bytes: Option<u64>,
    /// When it last rose.
    intruded_at: Option<Duration>,
    /// A requested deletion is still being freed.
    hurried: bool,
}

impl Survey {
    pub fn log_bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }

    /// What is neither log nor trash.
    pub fn foreign_bytes(&self) -> u64 {
        self.space
            .used_bytes
            .saturating_sub(self.log_bytes() + self.trash_bytes)
    }
}

impl Policy {
    pub fn new(rules: Rules) -> Self {
        Self {
            rules,
            last_round: None,
            ageless_until: Duration::ZERO,
            foreign_bytes: None,
            intruded_at: None,
            hurried: false,
        }
    }

    /// What it has seen of the clock and the disk still holds.
    pub fn set_rules(&mut self, rules: Rules) {
        self.rules = rules;
    }

    pub fn decide(&mut self, survey: &Survey, now: Now) -> Decision {
        self.observe(survey, now);
        let Survey {
            space, trash_bytes, ..
        } = *survey;
        let in_window = self
            .rules
            .windows
            .next(now.wall)
            .is_some_and(|window| window.contains(&now.wall));
        let free_bytes = space.free_bytes + trash_bytes;
        let is_short = |level| free_bytes < self.rules.limits.min_free_bytes(level, space);
        let is_due =
            in_window || survey.requested || survey.starved || Level::ALL.into_iter().any(is_short);
        self.choose(survey, is_due.then_some(now.wall), now)
    }

    /// What would be retired by `until`, with the disk as it is now.
    pub fn preview(&self, survey: &Survey, until: Timestamp, now: Now) -> Decision {
        self.choose(survey, Some(until), now)
    }

    fn observe(&mut self, survey: &Survey, now: Now) {
        if let Some(last) = self.last_round.replace(now) {
            let expected = last.wall + (now.steady - last.steady);
            if now.wall.since(expected).max(expected.since(now.wall)) > CLOCK_JUMP {
                tracing::warn!("{}", Obstacle::ClockJump);
                self.ageless_until = now.steady + HOLD_AFTER_CLOCK_JUMP;
            }
        }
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
    }

    /// A tenth of the room that refusing sends should have kept is all that is left.
    fn is_filled(&self, space: Space) -> bool {
        let kept = self.rules.limits.min_free_bytes(Level::Refuse, space);
        space.free_bytes < (kept / 10).min(space.total_bytes() / 100)
    }

    /// `expiry` is the time at which files' ages are judged, if they are.
    fn choose(&self, survey: &Survey, expiry: Option<Timestamp>, now: Now) -> Decision {
        let rules = &self.rules;
        let mut closed: Vec<(Timestamp, LogFile)> = survey
            .files
            .iter()
            .filter_map(|file| Some((file.newest?, *file)))
            .collect();
        closed.sort_by_key(|(newest, file)| (*newest, file.start));

        let goal = self.free_goal(survey, now);
        let (mut free_bytes, mut log_bytes) = (
            survey.space.free_bytes + survey.trash_bytes,
            survey.log_bytes(),
        );
        let (mut decision, mut unexpired) = (Decision::default(), 0);
        let is_short = |free_bytes| goal.as_ref().is_ok_and(|&goal| free_bytes < goal);
        let is_over_cap = |log_bytes| rules.max_log_bytes.is_some_and(|cap| log_bytes > cap);
        for (newest, file) in closed {
            let is_old = newest + rules.reserved_time <= expiry.unwrap_or(now.wall);
            let is_expired = is_old && now.steady >= self.ageless_until;
            let reason = if is_expired && (expiry.is_some() || is_over_cap(log_bytes)) {
                Reason::Expired
            } else if is_short(free_bytes) {
                Reason::DiskPressure
            } else if is_over_cap(log_bytes) {
                Reason::RetentionBytes
            } else {
                decision.obstacle = (is_old && !is_expired).then_some(Obstacle::ClockJump);
                break;
            };
            if reason != Reason::Expired {
                unexpired += 1;
                if file.linked || unexpired > rules.batch_files {
                    decision.obstacle = file.linked.then_some(Obstacle::Linked(file.start));
                    return decision;
                }
            }
            free_bytes += if file.linked { 0 } else { file.bytes };
            log_bytes -= file.bytes;
            decision.retire.push((file, reason));
        }
        let limit = |level| rules.limits.min_free_bytes(level, survey.space);
        decision.seal_open_files =
            is_over_cap(log_bytes) || is_short(free_bytes) && free_bytes < limit(Level::Refuse);
        if free_bytes < limit(Level::Force).max(limit(Level::Refuse)) {
            decision.obstacle = goal.err().or(decision.obstacle);
        }
        decision
    }

    /// How much should be free even at the cost of unexpired files, or why none of them may go.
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
        if !self.rules.force {
            Err(Obstacle::NotForced)
        } else if self.intruded_at.is_some_and(|at| now.steady < at + hold) {
            Err(Obstacle::Intrusion)
        } else {
            Ok(goal)
        }
    }

    /// Drops from `decision` what `retainUnconsumed` forbids, given what each file would lose.
    pub fn spare_unread(&self, decision: &mut Decision, losses: &mut Vec<(FileStart, Loss)>) {
        if !self.rules.retain_unconsumed {
            return;
        }
        let first_loss = |file: &LogFile| losses.iter().find(|(start, _)| *start == file.start);
        let mut files = decision.retire.iter().enumerate();
        if let Some((at, (_, loss))) =
            files.find_map(|(at, (file, _))| Some((at, first_loss(file)?)))
        {
            let who = loss
                .group
                .as_ref()
                .map_or("its first group".to_owned(), |group| {
                    format!("group {group}")
                });
            decision.obstacle = Some(Obstacle::Unread(format!("{who} on {}", loss.queue)));
            decision.retire.truncate(at);
            decision.seal_open_files = false;
        }
        losses.clear();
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
