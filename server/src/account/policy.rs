//! A user's policies, and which of their entries decides.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use super::address::Pattern;
use super::rights::{Actions, action};
use crate::error::quote;

const MAX_NAME_BYTES: usize = 512;

/// The entries of both policies, sorted by [`Entry::key`], so that a decision is a few binary searches.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Policies(Arc<[Arc<Entry>]>);

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum PolicyType {
    Custom,
    /// Its entries count only if none of the other policy's matches.
    Default,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Kind {
    Cluster,
    /// RocketMQ keeps such entries, and asks for none.
    Namespace,
    Topic,
    Group,
    Any,
}

/// A wildcard is the empty prefix.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Resource {
    kind: Kind,
    pub(super) is_prefix: bool,
    pub(super) name: Box<str>,
}

#[derive(PartialEq)]
pub(crate) struct Entry {
    pub(super) policy: PolicyType,
    pub(super) resource: Resource,
    pub(super) actions: Actions,
    /// Each is kept with its text. With none, the entry holds for every address.
    pub(super) sources: Box<[(Box<str>, Pattern)]>,
    pub(super) allows: bool,
}

type Key<'a> = (PolicyType, Kind, bool, &'a [u8]);

impl Policies {
    /// Among the entries that match, a name beats a prefix, a longer prefix a shorter one, `Topic:*`
    /// beats `*`, and then a denial wins.
    pub(super) fn decide(
        &self,
        (kind, name): (Kind, &str),
        actions: Actions,
        address: IpAddr,
    ) -> Option<&Entry> {
        let among = |key: Key<'_>| {
            let matching = self.at(key).filter(|entry| entry.matches(actions, address));
            matching.min_by_key(|entry| entry.allows)
        };
        let name = name.as_bytes();
        [PolicyType::Custom, PolicyType::Default]
            .into_iter()
            .find_map(|policy| {
                among((policy, kind, false, name))
                    .or_else(|| self.prefixes((policy, kind, true, name)).find_map(among))
                    .or_else(|| among((policy, Kind::Any, true, b"")))
            })
    }

    /// The new entries take the place of all that their policy has for their resource.
    pub(super) fn with(&self, new: Vec<Entry>) -> Self {
        let mut new = Vec::from_iter(new.into_iter().map(Arc::new));
        new.sort_by(|a, b| a.key().cmp(&b.key()));
        let is_kept =
            |old: &&Arc<Entry>| new.binary_search_by(|it| it.key().cmp(&old.key())).is_err();
        let mut all = Vec::from_iter(self.0.iter().filter(is_kept).cloned());
        all.append(&mut new);
        all.sort_by(|a, b| a.key().cmp(&b.key()));
        Self(all.into())
    }

    pub(super) fn without(&self, policy: PolicyType, resource: &Resource) -> Self {
        let is_kept = |it: &&Arc<Entry>| (it.policy, &it.resource) != (policy, resource);
        Self(self.0.iter().filter(is_kept).cloned().collect())
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.0.iter().map(|entry| &**entry)
    }

    pub(super) fn has(&self, entry: &Entry) -> bool {
        self.at(entry.key()).any(|own| own == entry)
    }

    /// A check reads each of a resource's entries, and each of their addresses.
    pub(super) fn most_work(&self) -> usize {
        let runs = self.0.chunk_by(|a, b| a.key() == b.key());
        let work = runs.map(|run| run.iter().map(|entry| entry.size()).sum());
        work.max().unwrap_or(0)
    }

    fn at<'a>(&'a self, key: Key<'_>) -> impl Iterator<Item = &'a Entry> + use<'a> {
        let rest = &self.0[self.0.partition_point(|entry| entry.key() < key)..];
        let count = rest.iter().take_while(|entry| entry.key() == key).count();
        rest[..count].iter().map(|entry| &**entry)
    }

    /// Lists the keys of the prefixes of a name, longest first. The last key that does not come after
    /// a name either is a prefix of it, or shows how much of the name the next prefix can have.
    fn prefixes<'a>(&'a self, (policy, kind, _, name): Key<'a>) -> impl Iterator<Item = Key<'a>> {
        let mut rest = Some(name);
        std::iter::from_fn(move || {
            loop {
                let name = rest?;
                let end = (self.0).partition_point(|it| it.key() <= (policy, kind, true, name));
                let key = self.0[..end].last()?.key();
                if (key.0, key.1, key.2) != (policy, kind, true) {
                    return None;
                }
                let common = name.iter().zip(key.3).take_while(|(a, b)| a == b).count();
                if common == key.3.len() {
                    rest = common.checked_sub(1).map(|shorter| &name[..shorter]);
                    return Some(key);
                }
                rest = Some(&name[..common]);
            }
        })
    }
}

impl Entry {
    pub(super) fn new(
        policy: PolicyType,
        resource: Resource,
        actions: Actions,
        allows: bool,
    ) -> Self {
        Self {
            policy,
            resource,
            actions,
            sources: Box::default(),
            allows,
        }
    }

    /// The limits count an entry and each of its addresses alike.
    pub(super) fn size(&self) -> usize {
        1 + self.sources.len()
    }

    fn key(&self) -> Key<'_> {
        let resource = &self.resource;
        let name = resource.name.as_bytes();
        (self.policy, resource.kind, resource.is_prefix, name)
    }

    fn matches(&self, actions: Actions, address: IpAddr) -> bool {
        self.actions & (actions | action::ALL) != 0
            && (self.sources.is_empty() || self.sources.iter().any(|it| it.1.matches(address)))
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decision = if self.allows { "Allow" } else { "Deny" };
        let actions = action::names(self.actions).join(",");
        let resource = self.resource.to_string();
        write!(
            out,
            "{:?} {decision} {actions} on {resource:?}",
            self.policy
        )?;
        let sources = Vec::from_iter(self.sources.iter().map(|it| &*it.0));
        match sources.is_empty() {
            true => Ok(()),
            false => write!(out, " from {}", sources.join(",")),
        }
    }
}

impl Resource {
    pub(super) fn named(kind: Kind, name: &str) -> Self {
        Self {
            kind,
            is_prefix: false,
            name: name.into(),
        }
    }

    pub(super) fn all(kind: Kind) -> Self {
        Self {
            is_prefix: true,
            ..Self::named(kind, "")
        }
    }

    pub(super) fn parse(text: &str) -> Result<Self, String> {
        if text.trim() == "*" {
            return Ok(Self::all(Kind::Any));
        }
        let (kind, name) = text.trim().split_once(':').unwrap_or_default();
        let kind = [Kind::Cluster, Kind::Namespace, Kind::Topic, Kind::Group]
            .into_iter()
            .find(|known| format!("{known:?}").eq_ignore_ascii_case(kind))
            .filter(|_| name.len() <= MAX_NAME_BYTES)
            .ok_or_else(|| Self::refusal(text))?;
        Ok(Self {
            is_prefix: name.ends_with('*'),
            ..Self::named(kind, name.strip_suffix('*').unwrap_or(name))
        })
    }

    pub(super) fn refusal(text: &str) -> String {
        format!(
            "{} is no resource; write *, or Topic:, Group: or Cluster: and then one name, a prefix and *, or *",
            quote(text)
        )
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let end = if self.is_prefix { "*" } else { "" };
        match self.kind {
            Kind::Any => out.write_str("*"),
            kind => write!(out, "{kind:?}:{}{end}", self.name),
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// Reads `[Default] Allow Pub,Sub Topic:a* [10.0.0.0/8]`.
    pub(crate) fn entry(text: &str) -> Entry {
        let (policy, text) = match text.strip_prefix("Default ") {
            Some(rest) => (PolicyType::Default, rest),
            None => (PolicyType::Custom, text),
        };
        let words = Vec::from_iter(text.split(' '));
        let bit = |name| 1u8 << action::NAMES.iter().position(|it| *it == name).unwrap();
        let (resource, actions) = (Resource::parse(words[2]), words[1].split(',').map(bit));
        let source = |&text: &&str| (text.into(), Pattern::parse_cidr(text).unwrap());
        Entry {
            sources: words[3..].iter().map(source).collect(),
            ..Entry::new(
                policy,
                resource.unwrap(),
                actions.sum(),
                words[0] == "Allow",
            )
        }
    }

    pub(crate) fn policies(entries: &[&str]) -> Policies {
        Policies::default().with(Vec::from_iter(entries.iter().map(|text| entry(text))))
    }

    fn may_send(policies: &Policies, topic: &str) -> Option<bool> {
        let entry = policies.decide((Kind::Topic, topic), action::PUB, [10, 0, 0, 1].into());
        entry.map(|entry| entry.allows)
    }

    #[test]
    fn each_rung_beats_all_below_it_whichever_of_them_denies() {
        let ladder = [
            "@ Pub Topic:orders",
            "@ Pub Topic:orders*",
            "@ All Topic:or*",
            "@ Pub Topic:*",
            "@ Pub *",
            "Default @ Pub Topic:orders",
            "Default @ Pub Topic:o*",
            "Default @ Pub *",
        ];
        for top in 0..ladder.len() {
            for (own, others) in [("Allow", "Deny"), ("Deny", "Allow")] {
                let mut texts =
                    Vec::from_iter(ladder[top + 1..].iter().map(|it| it.replace('@', others)));
                texts.push(ladder[top].replace('@', own));
                let policies = policies(&Vec::from_iter(texts.iter().map(String::as_str)));
                assert_eq!(
                    may_send(&policies, "orders"),
                    Some(own == "Allow"),
                    "{texts:?}"
                );
            }
        }
    }

    #[test]
    fn a_denial_wins_a_tie_and_what_does_not_match_has_no_say() {
        for (entries, decision) in [
            (&["Allow Pub Topic:t", "Deny All Topic:t"][..], Some(false)),
            (&["Deny Pub Topic:t", "Allow Pub Topic:t"], Some(false)),
            (&["Deny Sub Topic:t", "Allow Pub *"], Some(true)),
            (&["Deny Pub Topic:t 10.0.1.0/24", "Allow Pub *"], Some(true)),
            (
                &["Deny Pub Topic:t ::1 10.0.0.0/24", "Allow Pub *"],
                Some(false),
            ),
            (&["Allow Pub Topic:t 10.0.0.2"], None),
            (&["Allow All Group:*", "Allow All Topic:tt*"], None),
        ] {
            assert_eq!(may_send(&policies(entries), "t"), decision, "{entries:?}");
        }
    }

    #[test]
    fn the_search_for_prefixes_agrees_with_a_scan() {
        let mut random = fastrand::Rng::with_seed(1);
        let word = |random: &mut fastrand::Rng| {
            String::from_iter((0..random.usize(..7)).map(|_| random.char('a'..='c')))
        };
        for count in (0..200).map(|round| round % 40) {
            let texts = Vec::from_iter((0..count).map(|_| {
                let decision = random.choice(["Allow", "Deny"]).unwrap();
                let action = random.choice(["Pub", "Sub"]).unwrap();
                format!("{decision} {action} Topic:{}*", word(&mut random))
            }));
            let policies = policies(&Vec::from_iter(texts.iter().map(String::as_str)));
            for name in (0..30).map(|_| word(&mut random)) {
                let matching = (policies.entries())
                    .filter(|it| it.actions == action::PUB && name.starts_with(&*it.resource.name));
                let foremost = matching.max_by_key(|it| (it.resource.name.len(), !it.allows));
                assert_eq!(may_send(&policies, &name), foremost.map(|it| it.allows));
            }
        }
    }
}
