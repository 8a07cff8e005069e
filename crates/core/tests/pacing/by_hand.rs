//! Drives a pacer with no model behind it.

use rampmeter_core::{Millis, News, Notice, Pacer, Pod, PodId, Policy, Write};

pub trait ByHand {
    fn show(&mut self, now: Millis, pod: Pod) -> Option<Notice>;
    fn delete(&mut self, now: Millis, pod: &PodId);
    fn set_node(&mut self, now: Millis, name: &str, millicores: u64, is_ready: bool);
    fn set_policy(&mut self, now: Millis, policy: Policy);
    fn decide_all(&mut self, now: Millis);
    /// Decides, and makes the writes that the rate allows.
    fn writes(&mut self, now: Millis) -> Vec<Write>;
}

impl ByHand for Pacer {
    fn show(&mut self, now: Millis, pod: Pod) -> Option<Notice> {
        self.hear(now, News::Pod(None, pod.into()))
    }

    fn delete(&mut self, now: Millis, pod: &PodId) {
        self.hear(now, News::PodGone(None, pod.clone()));
    }

    fn set_node(&mut self, now: Millis, name: &str, millicores: u64, is_ready: bool) {
        self.hear(now, News::Node { name: name.into(), millicores, cpus: 0, is_ready });
    }

    fn set_policy(&mut self, now: Millis, policy: Policy) {
        self.hear(now, News::Policy(policy.into(), Vec::new()));
    }

    fn decide_all(&mut self, now: Millis) {
        while self.decide(now).is_some() {}
    }

    fn writes(&mut self, now: Millis) -> Vec<Write> {
        self.decide_all(now);
        let writes: Vec<_> = std::iter::from_fn(|| self.next_write(now)).collect();
        writes.iter().for_each(|write| self.write_done(&write.pod));
        writes
    }
}
