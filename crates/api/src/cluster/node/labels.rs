//! A node's labels, kept small. The nodes of a pool have nearly all of theirs in common, so each is stored once.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

/// Each is `key=value`. No key has that character.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct NodeLabels(Box<[Arc<str>]>);

impl NodeLabels {
    pub fn new(labels: &BTreeMap<String, String>) -> Self {
        static POOL: LazyLock<Mutex<Pool>> = LazyLock::new(Mutex::default);
        let mut pool = POOL.lock().unwrap_or_else(PoisonError::into_inner);
        Self(labels.iter().map(|(key, value)| pool.share(&format!("{key}={value}"))).collect())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find_map(|label| label.strip_prefix(key)?.strip_prefix('='))
    }
}

#[derive(Default)]
struct Pool {
    labels: HashSet<Arc<str>>,
    in_use_at_last_sweep: usize,
}

impl Pool {
    fn share(&mut self, label: &str) -> Arc<str> {
        if let Some(known) = self.labels.get(label) {
            return known.clone();
        }
        // Nodes come and go, each with a hostname of its own.
        if self.labels.len() > 2 * self.in_use_at_last_sweep {
            self.labels.retain(|label| Arc::strong_count(label) > 1);
            self.in_use_at_last_sweep = self.labels.len();
        }
        let label = Arc::<str>::from(label);
        self.labels.insert(label.clone());
        label
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_is_stored_once_and_forgotten_with_its_last_node() {
        let mut pool = Pool::default();
        let zone = pool.share("zone=a");
        (0..1000).for_each(|node| drop(pool.share(&format!("hostname={node}"))));
        assert!(Arc::ptr_eq(&zone, &pool.share("zone=a")));
        assert!(pool.labels.len() <= 3, "{:?}", pool.labels);
    }
}
