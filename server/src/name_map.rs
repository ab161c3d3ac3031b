//! A map by name whose copies share nearly all of their memory.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// A change copies this many pointers and one part, which has about 400 rows at the limit of 100,000.
const PARTS: usize = 256;

type Row<V> = (Arc<str>, Arc<V>);

/// A look-up hashes once, and follows one pointer more than in a plain hash map.
#[derive(Clone)]
pub(crate) struct NameMap<V> {
    hasher: RandomState,
    len: usize,
    parts: [Arc<HashTable<Row<V>>>; PARTS],
}

impl<V> Default for NameMap<V> {
    fn default() -> Self {
        Self {
            hasher: RandomState::default(),
            len: 0,
            parts: std::array::from_fn(|_| Arc::default()),
        }
    }
}

impl<V> NameMap<V> {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn get_key_value(&self, name: &str) -> Option<(&Arc<str>, &Arc<V>)> {
        let hash = self.hasher.hash_one(name);
        let (name, value) = self.parts[part_of(hash)].find(hash, |row| *row.0 == *name)?;
        Some((name, value))
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Arc<V>> {
        self.get_key_value(name).map(|(_, value)| value)
    }

    pub(crate) fn contains_key(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &Arc<V>)> {
        let rows = self.parts.iter().flat_map(|part| part.iter());
        rows.map(|(name, value)| (name, value))
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &Arc<str>> {
        self.iter().map(|(name, _)| name)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &Arc<V>> {
        self.iter().map(|(_, value)| value)
    }

    /// The values that `earlier` lacks. Parts that the two share are not looked at.
    pub(crate) fn changed_since(&self, earlier: &Self) -> Vec<&Arc<V>>
    where
        V: Eq,
    {
        let pairs = self.parts.iter().zip(&earlier.parts);
        let copied = pairs.filter(|(new, old)| !Arc::ptr_eq(new, old));
        let rows = copied.flat_map(|(new, _)| new.iter());
        let changed = rows.filter(|(name, value)| earlier.get(name) != Some(value));
        changed.map(|(_, value)| value).collect()
    }

    /// Sets the row or, given `None`, removes it. Returns what it was.
    pub(crate) fn set(&mut self, name: &str, value: Option<Arc<V>>) -> Option<Arc<V>> {
        let hash = self.hasher.hash_one(name);
        let part = Arc::make_mut(&mut self.parts[part_of(hash)]);
        let found = part.find_entry(hash, |row| *row.0 == *name);
        let (key, old) = found.ok().map(|entry| entry.remove().0).unzip();
        self.len -= usize::from(old.is_some());
        if let Some(value) = value {
            let row = (key.unwrap_or_else(|| name.into()), value);
            part.insert_unique(hash, row, |row| self.hasher.hash_one(&*row.0));
            self.len += 1;
        }
        old
    }
}

/// A part's own table uses the hash's lowest and highest bits, so this takes the middle ones.
fn part_of(hash: u64) -> usize {
    (hash >> 32) as usize % PARTS
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_agrees_with_a_plain_map_and_leaves_its_copies_alone() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut map, mut model) = (NameMap::default(), BTreeMap::new());
        let mut copies = Vec::new();
        for step in 0..20_000 {
            let name = random.u32(..3000).to_string();
            let value = (random.u8(..4) > 0).then_some(step);
            let old = match value {
                Some(value) => model.insert(name.clone(), value),
                None => model.remove(&name),
            };
            assert_eq!(map.set(&name, value.map(Arc::new)), old.map(Arc::new));
            if step % 2000 == 0 {
                copies.push((map.clone(), model.clone()));
            }
        }
        for (map, model) in copies {
            let rows = map.iter().map(|(name, value)| (name.to_string(), **value));
            assert_eq!((map.len(), rows.collect()), (model.len(), model));
        }
    }

    #[test]
    fn a_change_copies_one_part_and_is_found_again() {
        let mut old = NameMap::default();
        for number in 0..20_000 {
            old.set(&number.to_string(), Some(Arc::new(number)));
        }
        let mut new = old.clone();
        new.set("7", Some(Arc::new(-7)));
        let pairs = new.parts.iter().zip(&old.parts);
        let copied = Vec::from_iter(pairs.filter(|(new, old)| !Arc::ptr_eq(new, old)));
        assert_eq!(copied.len(), 1);
        assert!(copied[0].0.len() < 200);
        assert_eq!(new.changed_since(&old), [&Arc::new(-7)]);
        assert_eq!(new.changed_since(&NameMap::default()).len(), 20_000);
    }
}
