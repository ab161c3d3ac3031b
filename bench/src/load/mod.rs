//! Drives a workload's sockets, from one thread or with a [`Share`] of them on each of several.
//!
//! It waits in `ppoll`, not in an async runtime: tokio's timers tick once a millisecond, and in
//! an open loop a late send is charged to the broker.

mod link;

use std::num::NonZeroU64;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use ullage_protocol::Header;

pub(crate) use link::Link;

use crate::meter::Meter;

/// How long a broker may owe answers without giving any.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);

/// Decides what to ask and when, and what the answers mean. It touches no socket and no clock.
pub(crate) trait Workload {
    /// Queues on the links whatever is ready to go.
    fn issue(&mut self, links: &mut [Link], meter: &mut Meter, now: Instant) -> Result<Next>;

    fn handle_answer(&mut self, answer: Answer<'_>, meter: &mut Meter) -> Result<()>;

    /// How much of the work is done, from 0 to 1.
    fn progress(&self, now: Instant) -> f64;
}

/// When a workload may have more to issue, besides whenever a link has moved bytes.
pub(crate) enum Next {
    At(Instant),
    /// The run ends once every answer is in, unless one of them gives rise to more.
    Finished,
    /// The run ends at once, whatever is still owed.
    Stop,
}

pub(crate) struct Answer<'a> {
    pub header: &'a Header<'a>,
    pub body: &'a [u8],
    /// Which of the run's links it came on.
    pub link: usize,
    pub pending: Pending,
    pub arrived: Instant,
}

impl Answer<'_> {
    pub(crate) fn latency(&self) -> Duration {
        self.arrived - self.pending.due
    }
}

/// What a workload needs to remember about a request.
#[derive(Clone, Copy)]
pub(crate) struct Pending {
    /// Latency is counted from here.
    pub due: Instant,
    /// Which of the workload's queues it is for.
    pub queue: usize,
    /// A send's number among those of its producer.
    pub serial: u64,
}

/// One thread's part of a load.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    index: u64,
    threads: u64,
}

impl Share {
    pub(crate) const WHOLE: Self = Self {
        index: 0,
        threads: 1,
    };

    pub(crate) fn all(threads: u64) -> impl Iterator<Item = Self> {
        (0..threads).map(move |index| Self { index, threads })
    }

    pub(crate) fn has(self, connection: usize) -> bool {
        connection as u64 % self.threads == self.index
    }

    pub(crate) fn of(self, total: u64) -> u64 {
        total / self.threads + u64::from(self.index < total % self.threads)
    }
}

/// Runs each workload on a thread of its own, and merges what they measured into `meter`.
pub(crate) fn run_shares<W: Workload + Send>(
    shares: &mut [(W, Vec<Link>)],
    meter: &mut Meter,
) -> Result<()> {
    let Some(((first, first_links), others)) = shares.split_first_mut() else {
        return Ok(());
    };
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for (workload, links) in others {
            let mut meter = meter.sibling()?;
            threads.push(scope.spawn(move || run(workload, links, &mut meter).map(|()| meter)));
        }
        run(first, first_links, meter)?;
        for thread in threads {
            meter.merge(thread.join().expect("a load's thread does not panic")?);
        }
        Ok(())
    })
}

pub(crate) fn run(
    workload: &mut impl Workload,
    links: &mut [Link],
    meter: &mut Meter,
) -> Result<()> {
    // By default the kernel may wake a sleeper 50 µs late.
    rustix::thread::set_current_timer_slack(NonZeroU64::new(1))
        .context("cannot set the timer slack")?;
    loop {
        let now = Instant::now();
        let next_tick = meter.tick(now, || workload.progress(now))?;
        let wake = match workload.issue(links, meter, now)? {
            Next::At(time) => time.min(next_tick),
            Next::Finished if links.iter().all(Link::is_idle) => return Ok(()),
            Next::Finished => next_tick,
            Next::Stop => return Ok(()),
        };
        for link in links.iter_mut() {
            ensure!(
                link.silence(now) < SILENCE_TIMEOUT,
                "{:?} has answered nothing for {SILENCE_TIMEOUT:?}",
                link.address()
            );
            link.flush()?;
        }
        for index in wait(links, wake)? {
            links[index].receive(index, |answer| workload.handle_answer(answer, meter))?;
        }
    }
}

/// Sleeps until `wake` or until a link can move bytes. Returns the links that can be read.
fn wait(links: &[Link], wake: Instant) -> Result<Vec<usize>> {
    let mut polled: Vec<_> = links
        .iter()
        .map(|link| match link.wants_to_write() {
            true => PollFd::new(link, PollFlags::IN | PollFlags::OUT),
            false => PollFd::new(link, PollFlags::IN),
        })
        .collect();
    let timeout = Timespec::try_from(wake.saturating_duration_since(Instant::now()))?;
    match poll(&mut polled, Some(&timeout)) {
        Ok(_) | Err(Errno::INTR) => {}
        Err(error) => return Err(error).context("cannot wait for the sockets"),
    }
    let readable = |&index: &usize| !(polled[index].revents() - PollFlags::OUT).is_empty();
    Ok((0..links.len()).filter(readable).collect())
}
