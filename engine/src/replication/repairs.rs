//! Keeps the damaged places of one store, and asks its peers for their bytes. It also answers them.
//!
//! A leader's peers are its followers, and a follower's is its leader. The questions travel in their
//! session, which has made sure that sealed files of one name are the same. Each side has one
//! question open at a time.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;

use super::excerpt::{self, Place};
use super::{Message, Packet};
use crate::{Catalog, Volume};

/// A further place is left out. A reader names it again at its next try, and the scrub on the next day.
const MAX_WANTED: usize = 1024;
/// A place is given up once a disk, here or there, has failed this often at it.
const MAX_FAILURES: u32 = 5;

/// This is the number of a session.
type Peer = u64;

#[derive(Default)]
pub(crate) struct Repairs(Mutex<State>);

/// No peer has any more to give for this place.
#[derive(Clone, Copy)]
pub(crate) struct Settled {
    pub(crate) place: Place,
    pub(crate) has_changed: bool,
}

#[derive(Default)]
struct State {
    is_replica: bool,
    wanted: BTreeMap<Place, Attempts>,
    peers: BTreeMap<Peer, Exchange>,
}

#[derive(Default)]
struct Attempts {
    answered_by: BTreeSet<Peer>,
    failures: u32,
    has_changed: bool,
}

#[derive(Default)]
struct Exchange {
    asked: Option<Place>,
    excerpt: Option<Vec<u8>>,
    question: Option<Place>,
    answer: Option<Packet>,
}

impl Repairs {
    /// The store has had a peer, which may return.
    pub(crate) fn note_replica(&self) {
        self.0.lock().is_replica = true;
    }

    pub(crate) fn is_replica(&self) -> bool {
        self.0.lock().is_replica
    }

    pub(crate) fn has_peers(&self) -> bool {
        !self.0.lock().peers.is_empty()
    }

    /// The file must be sealed.
    pub(crate) fn want(&self, place: Place) {
        let state = &mut *self.0.lock();
        if state.is_replica && state.wanted.len() < MAX_WANTED {
            state.wanted.entry(place).or_default();
        }
    }

    /// The scrub names every record of a damaged stretch, and one excerpt holds many of them.
    pub(crate) fn want_unless_near(&self, place: Place) {
        let near = place.back_half_an_excerpt()..=place;
        if self.0.lock().wanted.range(near).next().is_none() {
            self.want(place);
        }
    }

    pub(crate) fn awaits_peers(&self) -> bool {
        let state = self.0.lock();
        !state.wanted.is_empty() && !state.peers.is_empty()
    }

    pub(super) fn join(&self, peer: Peer) {
        self.0.lock().peers.entry(peer).or_default();
    }

    /// Returns what to send a peer that has caught up. The first call joins it.
    pub(super) fn take(&self, peer: Peer) -> Vec<Packet> {
        let State { wanted, peers, .. } = &mut *self.0.lock();
        let exchange = peers.entry(peer).or_default();
        let mut packets = Vec::from_iter(exchange.answer.take());
        if exchange.asked.is_none() {
            let mut unasked = wanted.iter().filter(|it| !it.1.answered_by.contains(&peer));
            exchange.asked = unasked.next().map(|(&place, _)| place);
            packets.extend(exchange.asked.map(|place| Message::Fetch(place).into()));
        }
        packets
    }

    /// Says whether the packet was one that this peer may send now.
    pub(super) fn handle(&self, peer: Peer, Packet { message, payload }: Packet) -> bool {
        match (self.0.lock().peers.get_mut(&peer), message) {
            (Some(exchange), Message::Fetch(place)) => exchange.question = Some(place),
            (Some(exchange), Message::Excerpt(place)) if exchange.asked == Some(place) => {
                exchange.excerpt = Some(payload);
            }
            _ => return false,
        }
        true
    }

    pub(super) fn forget(&self, peer: Peer) {
        self.0.lock().peers.remove(&peer);
    }

    /// Reads what the peers ask for, and writes what they have sent. Only the thread that deletes
    /// files may call this, so that none is replaced meanwhile.
    pub(crate) fn work(&self, volume: &Volume, catalog: &Catalog) -> Vec<Settled> {
        while let Some((peer, place)) = self.next(|it| it.question.take()) {
            let payload = excerpt::read(volume, catalog, place).unwrap_or_else(|error| {
                tracing::warn!("another replica needs a repair, and this one {error}");
                Vec::new()
            });
            let message = Message::Excerpt(place);
            (self.0.lock().peers.entry(peer))
                .and_modify(|it| it.answer = Some(Packet { message, payload }));
        }
        while let Some((peer, (place, bytes))) = self.next(|it| it.asked.zip(it.excerpt.take())) {
            let has_changed = Some(&bytes).filter(|it| !it.is_empty()).and_then(|bytes| {
                excerpt::patch(volume, catalog, place, bytes)
                    .inspect_err(|error| tracing::error!("a repair {error}"))
                    .ok()
            });
            self.0.lock().note_attempt(peer, place, has_changed);
        }
        self.0.lock().take_settled()
    }

    fn next<T>(&self, take: impl Fn(&mut Exchange) -> Option<T>) -> Option<(Peer, T)> {
        let peers = &mut self.0.lock().peers;
        (peers.iter_mut()).find_map(|(&peer, exchange)| Some((peer, take(exchange)?)))
    }
}

impl State {
    /// `has_changed` is `None` if the attempt has failed.
    fn note_attempt(&mut self, peer: Peer, place: Place, has_changed: Option<bool>) {
        self.peers.entry(peer).and_modify(|it| it.asked = None);
        let Some(attempts) = self.wanted.get_mut(&place) else {
            return;
        };
        attempts.has_changed |= has_changed == Some(true);
        attempts.failures += u32::from(has_changed.is_none());
        if has_changed.is_some() || attempts.failures >= MAX_FAILURES {
            attempts.answered_by.insert(peer);
        }
    }

    fn take_settled(&mut self) -> Vec<Settled> {
        let is_settled = |_: &Place, it: &mut Attempts| {
            let has_answered = |peer| it.answered_by.contains(peer);
            !it.answered_by.is_empty() && self.peers.keys().all(has_answered)
        };
        let settled = self.wanted.extract_if(.., is_settled);
        Vec::from_iter(settled.map(|(place, it)| Settled {
            place,
            has_changed: it.has_changed,
        }))
    }
}
