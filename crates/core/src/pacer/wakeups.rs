//! When each node is next to be looked at.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::Millis;

#[derive(Debug, Default)]
pub(crate) struct Wakeups {
    due: HashMap<Arc<str>, Millis>,
    order: BTreeSet<(Millis, Arc<str>)>,
}

impl Wakeups {
    pub fn set(&mut self, node: &Arc<str>, at: Option<Millis>) {
        if let Some(old) = self.due.remove(node) {
            self.order.remove(&(old, node.clone()));
        }
        if let Some(at) = at {
            self.due.insert(node.clone(), at);
            self.order.insert((at, node.clone()));
        }
    }

    pub fn of(&self, node: &str) -> Option<Millis> {
        self.due.get(node).copied()
    }

    pub fn next(&self) -> Option<&(Millis, Arc<str>)> {
        self.order.first()
    }

    /// The nodes that have a wake-up, which are those with a pod that is held or starting.
    pub fn nodes(&self) -> impl Iterator<Item = &Arc<str>> {
        self.due.keys()
    }
}
