//! The promises, kept in plain tables and checked against everything that the engine says.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use ullage_engine::deferred::Resolution;
use ullage_engine::deferred::records::{HALF_TOPIC, UNDECIDED_TOPIC, Wait, is_carried_forward};
use ullage_engine::record::{Draft, Record};
use ullage_engine::retention::{Ledger, Proposal, Readers, Reason, Rules};
use ullage_engine::*;

use crate::Tally;
use crate::clock::{AGES, Clock, Moment, SMALL_STEP};
use crate::messages::{DELETED_TOPIC, GROUPS, Kind, LEVEL_DELAYS, Letter, Number, number};
use crate::pop::PopModel;

pub(crate) const ASYNC_WINDOW: Duration = Duration::from_millis(500);

type Place = (QueueKey, QueueOffset);

#[derive(Default)]
pub(crate) struct Model {
    pub(crate) sync_flush: bool,
    /// Whether unread files may go for space.
    pub(crate) is_forced: bool,
    pub(crate) clock: Clock,
    pub(crate) tally: Tally,
    pub(crate) pop: PopModel,
    /// Producers send little after this time. A cluster spends long on timeouts, and wants its load
    /// around the faults.
    pub(crate) lull_from: Option<Duration>,
    /// This counts the brokers that have opened a store.
    pub(crate) runs: u64,
    stories: Vec<Story>,
    /// What each offset was said to hold, by an acknowledgement or by a read.
    queues: BTreeMap<QueueKey, BTreeMap<QueueOffset, Stored>>,
    /// Under `ASYNC_FLUSH`, what a power cut may still take, and until when on the disk's clock.
    at_risk: VecDeque<(Duration, Place)>,
    /// What waited for a sync when the disk failed a write. Only recovery makes sure of it.
    unsure: Vec<Place>,
    /// Recovery has made all of the log before this durable.
    pub(crate) recovered_below: LogOffset,
    damaged: BTreeSet<LogOffset>,
    /// The bytes that have had a bit flipped, some in records that were only partly written.
    flips: BTreeSet<LogOffset>,
    /// Those of them that a bad sector hides. Recovery cannot learn which offsets they had.
    hidden: BTreeSet<LogOffset>,
    /// The halves that damaged notes speak of, some of which no one has heard of yet.
    harmed_resolutions: BTreeSet<Place>,
    floors: BTreeMap<QueueKey, QueueOffset>,
    /// A reader has been moved to these offsets, if only by a leader that has since been replaced.
    shown_starts: BTreeMap<QueueKey, QueueOffset>,
    /// Acknowledged cancellations that the timers have had no chance to see.
    cancellations: Vec<(Number, Timestamp)>,
    /// These have left their delay levels in this run. It is `None` once the disk has refused a copy.
    delivered_in_run: Option<Vec<Number>>,
    /// A clean stop has saved that these were delivered, and these consumer offsets.
    delivered_for_good: BTreeSet<Number>,
    offsets_at_stop: Option<Readers>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Stored {
    number: Option<Number>,
    log_offset: LogOffset,
}

/// All that has happened to one message.
#[derive(Debug)]
struct Story {
    letter: Letter,
    sent: Moment,
    /// Where it has waited, and where it has arrived.
    waits: Vec<Place>,
    arrivals: Vec<Place>,
    seen_by: [bool; GROUPS.len()],
    commit_offered: bool,
    rollback_offered: bool,
    resolution: Option<Resolution>,
    cancel_offered: bool,
    cancelled: bool,
    /// A record of it, of its resolution or of its cancellation was damaged.
    harmed: bool,
    copy_refused: bool,
    /// Under `ASYNC_FLUSH`, a commit's copy was visible, its sync failed, and then the power did.
    forfeited: bool,
}

impl Model {
    pub(crate) fn new(sync_flush: bool, is_forced: bool, pops: bool) -> Self {
        Self {
            pop: PopModel::new(pops),
            sync_flush,
            is_forced,
            ..Self::default()
        }
    }

    pub(crate) fn write(&mut self, letter: Letter, draft: &mut Draft) -> Number {
        if let Kind::Cancel(target, _) = letter.kind {
            self.stories[target].cancel_offered = true;
        }
        letter.add_to(draft, self.stories.len());
        self.stories.push(Story {
            letter,
            sent: self.clock.moment(),
            waits: Vec::new(),
            arrivals: Vec::new(),
            seen_by: Default::default(),
            commit_offered: false,
            rollback_offered: false,
            resolution: None,
            cancel_offered: false,
            cancelled: false,
            harmed: false,
            copy_refused: false,
            forfeited: false,
        });
        self.stories.len() - 1
    }

    pub(crate) fn acknowledged(&mut self, draft: &Draft, origin: Origin, mut at: Appended) {
        for record in draft.records() {
            let place = (
                QueueKey::new(record.topic(), record.queue_id()),
                at.queue_offset,
            );
            let stored = Stored {
                number: number(&record),
                log_offset: at.log_offset,
            };
            let end = LogOffset(at.log_offset.0 + record.bytes().len() as u64);
            if self.flips.range(at.log_offset..end).next().is_some() {
                self.damage(&record, at.log_offset);
            }
            self.learn(&place, stored);
            if origin == Origin::Broker {
                self.at_risk.retain(|(_, other)| *other != place);
                self.unsure.retain(|other| *other != place);
            }
            if let Some(Kind::Cancel(target, due)) =
                stored.number.map(|it| self.stories[it].letter.kind)
            {
                self.cancellations.push((target, due));
            }
            if let (Some(delivered), Some(number)) = (&mut self.delivered_in_run, stored.number)
                && matches!(
                    self.stories[number].letter.kind,
                    Kind::Waiting(Wait::Level(_))
                )
                && !is_carried_forward(record.topic())
            {
                delivered.push(number);
            }
            self.tally.acknowledged += 1;
            at.queue_offset = at.queue_offset + 1;
            at.log_offset = end;
        }
    }

    pub(crate) fn refused(&mut self, draft: &Draft, refusal: &AppendError) {
        if !matches!(refusal, AppendError::Closing) {
            self.delivered_in_run = None;
        }
        for number in draft.records().filter_map(|record| number(&record)) {
            self.stories[number].copy_refused = true;
        }
    }

    fn learn(&mut self, place: &Place, stored: Stored) {
        let (queue, offset) = place;
        self.tally
            .note(offset.0 ^ stored.log_offset.0 ^ self.clock.now().wall.0 as u64);
        let slots = self.queues.entry(queue.clone()).or_default();
        if slots.get(offset).is_some_and(|known| *known != stored) {
            slots.retain(|at, known| at < offset || !self.hidden.contains(&known.log_offset));
        }
        if let Some(known) = slots.insert(*offset, stored) {
            return assert_eq!(known, stored, "offset {offset} of {queue} is two messages");
        }
        if !self.sync_flush && stored.log_offset >= self.recovered_below {
            self.at_risk
                .push_back((self.clock.disk_time() + ASYNC_WINDOW, place.clone()));
        }
        let Some(number) = stored.number else { return };
        let is_plain = |number: &Number| self.stories[*number].letter.kind == Kind::Plain;
        let plain = |(_, stored): (_, &Stored)| stored.number.filter(is_plain);
        let before = slots.range(..offset).rev().find_map(plain);
        let after = slots.range(*offset + 1..).find_map(plain);
        let is_in_order = before < Some(number) && after.is_none_or(|after| number < after);
        assert!(
            is_in_order || !is_plain(&number),
            "{queue} is out of order at {offset}"
        );

        let story = &mut self.stories[number];
        if is_carried_forward(&queue.topic) {
            story.harmed |= self.harmed_resolutions.contains(place);
            return story.waits.push(place.clone());
        }
        if !story.arrivals.contains(place) {
            story.arrivals.push(place.clone());
        }
        if *queue.topic != *UNDECIDED_TOPIC {
            assert_eq!(
                (&*queue.topic, queue.id),
                story.letter.queue,
                "{number} went astray"
            );
            story.check_arrivals();
        }
    }

    pub(crate) fn stored_below(
        &self,
        queue: &QueueKey,
        end: QueueOffset,
    ) -> impl Iterator<Item = (QueueOffset, LogOffset)> {
        let slots = self.queues.get(queue).into_iter();
        (slots.flat_map(move |slots| slots.range(..end)))
            .map(|(offset, it)| (*offset, it.log_offset))
    }

    pub(crate) fn floor(&self, queue: &QueueKey) -> QueueOffset {
        self.floors.get(queue).copied().unwrap_or_default()
    }

    pub(crate) fn served(&mut self, request: &ReadRequest, floor: QueueOffset, found: &Found) {
        let queue = &request.queue;
        assert!(
            found.bounds.start >= floor,
            "deleted messages of {queue} are back"
        );
        // A topic is out of its consumers' sight until `deleted` is called, but not out of these readers'.
        if *queue.topic != *DELETED_TOPIC {
            let shown = self.shown_starts.entry(queue.clone()).or_default();
            *shown = found.bounds.start.max(*shown);
        }
        let mut offsets = Vec::new();
        for record in Record::all(&found.records) {
            let stored = Stored {
                number: number(&record),
                log_offset: record.log_offset(),
            };
            let is_as_sent = |number| {
                let story: Option<&Story> = self.stories.get(number);
                story.is_some_and(|story| story.letter.body(number) == record.body())
            };
            assert!(
                stored.number.is_none_or(is_as_sent) && record.is_intact(),
                "a damaged record of {queue} is served"
            );
            assert_eq!(
                (record.topic(), record.queue_id()),
                (&*queue.topic, queue.id)
            );
            let latest = stored
                .number
                .map(|it| self.clock.latest_since(self.stories[it].sent));
            assert!(
                latest.is_none_or(|latest| record.stored_at() <= latest + SMALL_STEP),
                "a store time in {queue} is later than the clock has been since"
            );
            self.learn(&(queue.clone(), record.queue_offset()), stored);
            offsets.push(record.queue_offset());
        }
        assert_eq!(offsets.len() + found.listed.len(), found.messages as usize);
        offsets.extend(found.listed.iter().map(|listed| listed.offset));
        assert!(
            offsets.is_sorted_by(|a, b| a < b),
            "{queue} is served out of order"
        );
        found
            .holes
            .iter()
            .for_each(|hole| self.stepped_over(queue, hole.clone()));
        if matches!(request.filter, Filter::All) {
            for offset in (request.from.max(found.bounds.start).0..found.next.0).map(QueueOffset) {
                let is_hole = found.holes.iter().any(|hole| hole.contains(&offset));
                let is_wanted = request.only.as_ref().is_none_or(|it| it.contains(&offset));
                assert!(
                    !is_wanted
                        || is_hole
                        || offsets.contains(&offset)
                        || found.too_old.contains(&offset),
                    "{offset} of {queue} is skipped in silence"
                );
            }
        }
    }

    /// Only the very records that the disk harmed may be given up.
    pub(crate) fn stepped_over(&self, queue: &QueueKey, range: Range<QueueOffset>) {
        let slots = self.queues.get(queue).into_iter();
        for (offset, stored) in slots.flat_map(|slots| slots.range(range.clone())) {
            assert!(
                self.damaged.contains(&stored.log_offset),
                "{offset} of {queue} is lost: {stored:?}"
            );
        }
    }

    pub(crate) fn consumed<'a>(&mut self, group: usize, records: impl Iterator<Item = Record<'a>>) {
        for number in records.filter_map(|record| number(&record)) {
            self.stories[number].seen_by[group] = true;
        }
    }

    /// A machine is about to append this.
    pub(crate) fn copying(&mut self, record: Record<'_>) {
        let Some(number) = number(&record).filter(|_| !is_carried_forward(record.topic())) else {
            return;
        };
        let story = &self.stories[number];
        let is_due = match story.letter.kind {
            Kind::Waiting(Wait::Level(level)) => {
                self.clock.passed_since(story.sent) >= LEVEL_DELAYS[level as usize - 1]
            }
            Kind::Waiting(Wait::Until(due)) => self.clock.latest_since(story.sent) >= due,
            Kind::Waiting(Wait::Resolution) => true,
            Kind::Plain | Kind::Cancel(..) => false,
        };
        assert!(is_due, "delivered early: {story:?}");
        // One that was carried forward just before a crash waits in two places.
        assert!(
            !self.delivered_for_good.contains(&number) || story.waits.len() > 1,
            "delivered again after a clean stop: {story:?}"
        );
        self.tally.deliveries += 1;
    }

    /// A cancellation holds if the timers begin a step with it stored and its target not yet due.
    pub(crate) fn timers_look(&mut self) {
        for (target, due) in self.cancellations.drain(..) {
            let story = &mut self.stories[target];
            story.cancelled |= self.clock.latest_since(story.sent) < due;
        }
    }

    pub(crate) fn offered(&mut self, number: Number, resolution: Resolution) {
        self.stories[number].commit_offered |= resolution == Resolution::Commit;
        self.stories[number].rollback_offered |= resolution == Resolution::Rollback;
    }

    pub(crate) fn decided(&mut self, number: Number, resolution: Resolution) {
        let story = &mut self.stories[number];
        assert!(
            story.resolution.is_none() || story.harmed,
            "a second resolution is taken: {story:?}"
        );
        story.resolution = Some(resolution);
        story.check_arrivals();
    }

    pub(crate) fn checked_back(&self, number: Number) {
        let story = &self.stories[number];
        assert!(
            story.resolution.is_none() || story.harmed,
            "a resolution is forgotten: {story:?}"
        );
    }

    /// No jump of the clock makes a file expire, and only force takes an unread message for space.
    pub(crate) fn retiring(&mut self, proposal: &Proposal, rules: &Rules) {
        for going in &proposal.decision.retire {
            self.tally.retired_files += 1;
            assert!(
                going.reason != Reason::Expired || rules.reserved_time < AGES,
                "{going:?} expires before its time"
            );
            if going.reason != Reason::DiskPressure || self.is_forced {
                continue;
            }
            self.tally.read_files_retired += 1;
            let ranges = proposal.ranges.iter().filter(|it| it.0 == going.file.start);
            for (_, queue, range) in ranges.filter(|it| !is_carried_forward(&it.1.topic)) {
                let slots = self.queues.get(queue).into_iter();
                for (offset, stored) in slots.flat_map(|slots| slots.range(range.clone())) {
                    let seen_by = self.stories[stored.number.unwrap()].seen_by;
                    assert!(
                        !seen_by.contains(&false) || self.damaged.contains(&stored.log_offset),
                        "{offset} of {queue} is deleted for space, unread"
                    );
                }
            }
        }
    }

    pub(crate) fn deleted(&mut self, floors: Vec<Place>) {
        self.floors.extend(floors);
    }

    pub(crate) fn started(&mut self, offsets: &Readers) {
        for (topic, groups) in self.offsets_at_stop.take().unwrap_or_default() {
            assert_eq!(offsets[&topic], groups, "a clean stop has lost offsets");
        }
        self.delivered_in_run = Some(Vec::new());
        self.pop.started();
        self.runs += 1;
    }

    pub(crate) fn stopped(&mut self, offsets: Readers) {
        self.offsets_at_stop = Some(offsets);
        (self.delivered_for_good).extend(self.delivered_in_run.take().unwrap_or_default());
    }

    /// The backup of the levels' progress is one save behind.
    pub(crate) fn level_progress_harmed(&mut self) {
        self.delivered_for_good.clear();
        self.delivered_in_run = None;
    }

    pub(crate) fn hide(&mut self, record: &Record<'_>) {
        self.hidden.insert(record.log_offset());
        self.damage(record, record.log_offset());
    }

    pub(crate) fn hidden_records(&self) -> usize {
        self.hidden.len()
    }

    pub(crate) fn flipped(&mut self, at: LogOffset) {
        self.flips.insert(at);
    }

    pub(crate) fn damage(&mut self, record: &Record<'_>, at: LogOffset) {
        self.damaged.insert(at);
        match number(record) {
            Some(number) => {
                let number = if let Kind::Cancel(target, _) = self.stories[number].letter.kind {
                    target
                } else {
                    number
                };
                self.stories[number].harmed = true;
            }
            None => {
                let text = str::from_utf8(record.body()).unwrap();
                let half = text.split(',').next().unwrap().parse().unwrap();
                let half = (QueueKey::new(HALF_TOPIC, 0), QueueOffset(half));
                for story in &mut self.stories {
                    story.harmed |= story.waits.contains(&half);
                }
                self.harmed_resolutions.insert(half);
            }
        }
    }

    pub(crate) fn time_passed(&mut self) {
        let now = self.clock.disk_time();
        while self
            .at_risk
            .pop_front_if(|(until, _)| *until <= now)
            .is_some()
        {}
    }

    /// No sync can be counted on after the disk has failed one, or once the broker is dead.
    pub(crate) fn syncs_stopped(&mut self) {
        self.unsure
            .extend(self.at_risk.drain(..).map(|(_, place)| place));
    }

    pub(crate) fn all_synced(&mut self) {
        self.at_risk.clear();
        self.unsure.clear();
    }

    /// Forgets what was never promised to outlive the power. A read may find it again.
    pub(crate) fn power_lost(&mut self) {
        for place in self.unsure.drain(..) {
            let stored = self.queues.get_mut(&place.0).unwrap().remove(&place.1);
            if let Some(number) = stored.and_then(|stored| stored.number) {
                let story = &mut self.stories[number];
                story.forfeited |= story.copy_refused && story.arrivals.contains(&place);
                story.waits.retain(|other| *other != place);
                story.arrivals.retain(|other| *other != place);
            }
        }
    }

    /// The last replica in sync has lost its power, with all synced that was known before `synced_until`.
    pub(crate) fn last_copy_lost_power(&mut self, synced_until: Duration) {
        (self.at_risk).retain(|(until, _)| *until >= synced_until + ASYNC_WINDOW);
        self.syncs_stopped();
        self.power_lost();
    }

    /// A deposed leader's late answers say nothing of what its successor has delivered.
    pub(crate) fn heard_from_deposed(&mut self) {
        self.delivered_in_run = None;
    }

    /// All within `bounds` has just been read. What lies before them was consumed or is on record,
    /// and so is what any leader has moved a reader past.
    pub(crate) fn audit(&mut self, queue: &QueueKey, bounds: Bounds, ledger: &Ledger) {
        let slots = self.queues.entry(queue.clone()).or_default();
        slots.retain(|at, known| *at < bounds.end || !self.hidden.contains(&known.log_offset));
        if let Some((offset, stored)) = slots.range(bounds.end..).next() {
            panic!("{offset} of {queue} is lost, past the queue's end: {stored:?}");
        }
        let shown = self.shown_starts.get(queue).copied().unwrap_or_default();
        let passed = Vec::from_iter(
            slots
                .range(..bounds.start.max(shown))
                .map(|(at, it)| (*at, *it)),
        );
        *slots = slots.split_off(&bounds.start);
        for (offset, stored) in passed
            .into_iter()
            .filter(|_| !is_carried_forward(&queue.topic))
        {
            (self.pop).check_finished((queue, offset), stored.log_offset, ledger);
            for (group, seen) in GROUPS
                .into_iter()
                .zip(self.stories[stored.number.unwrap()].seen_by)
            {
                let is_recorded = ledger.entries().any(|loss| {
                    (loss.from..loss.to).contains(&offset)
                        && (loss.group.as_deref(), &loss.queue) == (Some(group), queue)
                        && (loss.reason != Reason::Missing
                            || self.damaged.contains(&stored.log_offset))
                });
                assert!(
                    seen || is_recorded,
                    "{offset} of {queue} is lost to {group}, with no record"
                );
            }
        }
    }

    /// A message that was accepted, and has yet to come to any end.
    pub(crate) fn outstanding(&self, ledger: &Ledger) -> Option<String> {
        let is_recorded = |(queue, offset): &Place| {
            ledger.entries().any(|loss| {
                (loss.reason, &loss.queue) == (Reason::TopicDeleted, queue)
                    && (loss.from..loss.to).contains(offset)
            })
        };
        let is_over = |story: &&Story| match (story.letter.kind, story.resolution) {
            (Kind::Plain | Kind::Cancel(..), _) | (_, Some(Resolution::Rollback)) => true,
            (Kind::Waiting(Wait::Resolution), _) if story.forfeited => true,
            (_, Some(Resolution::Commit)) => story.copies() > 0,
            // With no resolution known to be taken, one may have been.
            (Kind::Waiting(Wait::Resolution), None) => {
                !story.arrivals.is_empty() || story.rollback_offered
            }
            _ => !story.arrivals.is_empty() || story.cancel_offered,
        };
        let mut accepted = self
            .stories
            .iter()
            .filter(|story| !story.waits.is_empty() && !story.harmed);
        let story =
            accepted.find(|story| !is_over(story) && !story.waits.iter().any(is_recorded))?;
        Some(format!("{story:?}"))
    }
}

impl Story {
    fn copies(&self) -> usize {
        let queues = self.arrivals.iter().map(|(queue, _)| queue);
        queues
            .filter(|queue| *queue.topic != *UNDECIDED_TOPIC)
            .count()
    }

    fn check_arrivals(&self) {
        let most = match self.letter.kind {
            Kind::Plain => 1,
            Kind::Waiting(Wait::Resolution) if !self.commit_offered => 0,
            Kind::Cancel(..) => 0,
            _ if self.harmed => usize::MAX,
            Kind::Waiting(Wait::Resolution) => {
                usize::from(self.resolution != Some(Resolution::Rollback))
            }
            Kind::Waiting(_) if self.cancelled => 0,
            Kind::Waiting(_) => usize::MAX,
        };
        assert!(
            self.copies() <= most,
            "delivered more than {most} times: {self:?}"
        );
    }
}
