//! A map of bounded weight, which forgets what was used longest ago.

use std::hash::Hash;

use hashbrown::HashMap;

pub(super) struct Cache<K, V> {
    slots: HashMap<K, Slot<V>>,
    uses: u64,
    weight: u64,
    capacity: u64,
}

struct Slot<V> {
    value: V,
    weight: u64,
    used: u64,
}

impl<K: Copy + Eq + Hash, V> Cache<K, V> {
    pub(super) fn new(capacity: u64) -> Self {
        Self { slots: HashMap::new(), uses: 0, weight: 0, capacity }
    }

    #[inline]
    pub(super) fn get(&mut self, key: &K) -> Option<&V> {
        let slot = self.slots.get_mut(key)?;
        self.uses += 1;
        slot.used = self.uses;
        Some(&slot.value)
    }

    pub(super) fn insert(&mut self, key: K, value: V, weight: u64) {
        self.remove(&key);
        if self.weight + weight > self.capacity {
            self.evict(weight);
        }
        self.uses += 1;
        self.weight += weight;
        self.slots.insert(key, Slot { value, weight, used: self.uses });
    }

    pub(super) fn remove(&mut self, key: &K) -> Option<V> {
        let slot = self.slots.remove(key)?;
        self.weight -= slot.weight;
        Some(slot.value)
    }

    pub(super) fn clear(&mut self) {
        *self = Self::new(self.capacity);
    }

    /// Frees an eighth more than `room`, so that the sort is paid for by many insertions.
    fn evict(&mut self, room: u64) {
        let mut by_age: Vec<_> = self.slots.iter().map(|(&key, slot)| (slot.used, key)).collect();
        by_age.sort_unstable_by_key(|&(used, _)| used);
        for (_, key) in by_age {
            if self.weight + room <= self.capacity - self.capacity / 8 {
                break;
            }
            self.remove(&key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stays_within_its_weight_and_keeps_what_is_in_use() {
        let mut cache = Cache::new(100);
        for key in 0..1000 {
            cache.insert(key, (), 7);
            assert!(cache.get(&0).is_some());
            assert!(cache.slots.len() * 7 <= 100);
        }
        assert!(cache.get(&999).is_some() && cache.get(&1).is_none());
    }
}
