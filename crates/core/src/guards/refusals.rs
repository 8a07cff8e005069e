//! Lets a pod in unchanged when an admission policy refuses it for a change of ours.
//!
//! A refusal need not say what it objects to, so only a try can tell. When a changed pod is lost, the next of its
//! family goes unchanged. If that one appears, the family is spared for a time. If it is lost too, we were not the cause.

use std::collections::BTreeMap;

use crate::{MINUTE, Millis, SECOND};

/// Margin: how long a family is spared. Trying again costs its owner one refused create.
pub const SUSPENSION: Millis = 10 * MINUTE;
/// Margin: a pod that was admitted is on the watch well within this time.
const APPEARS_WITHIN: Millis = 2 * SECOND;
/// Margin: a tool may try only once a day.
const MEMORY: Millis = 25 * 60 * MINUTE;
/// Margin: bounds the memory that one namespace can take.
const MOST_FAMILIES: usize = 256;

/// The pods of one namespace that a policy is likely to treat alike.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    /// By the UID of an owner that reports each refusal. A slow watch is then never taken for one.
    Workload(String),
    /// Any other pods, by their app's image.
    Image(String),
}

#[derive(Debug, PartialEq)]
enum Last {
    /// With the pod's name, which is empty if the API server makes it up.
    Changed(String),
    /// With the refusal's words, if they are known.
    Refused(String),
    Unchanged(String),
    Spared,
}

#[derive(Debug, Default)]
pub struct Refusals(BTreeMap<String, BTreeMap<Family, (Millis, Last)>>);

impl Refusals {
    fn last(&self, now: Millis, namespace: &str, family: &Family) -> Option<(Millis, &Last)> {
        let (at, last) = self.0.get(namespace)?.get(family)?;
        Some((now.saturating_sub(*at), last)).filter(|&(age, last)| *last != Last::Spared || age < SUSPENSION)
    }

    fn note(&mut self, now: Millis, namespace: &str, family: &Family, last: Last) {
        let families = self.0.entry(namespace.into()).or_default();
        families.insert(family.clone(), (now, last));
        if families.len() > MOST_FAMILIES {
            let oldest = families.iter().min_by_key(|(_, (at, _))| *at).map(|(family, _)| family.clone());
            families.retain(|family, _| Some(family) != oldest.as_ref());
        }
    }

    fn forget(&mut self, namespace: &str, family: &Family) {
        self.0.get_mut(namespace).and_then(|families| families.remove(family));
    }

    /// Whether a pod that is really being created may be changed.
    pub fn admit(&mut self, now: Millis, namespace: &str, family: &Family, name: &str) -> bool {
        let words = match self.last(now, namespace, family) {
            Some((_, Last::Spared) | (..APPEARS_WITHIN, Last::Unchanged(_))) => return false,
            Some((..APPEARS_WITHIN, Last::Changed(earlier))) if name.is_empty() || name != earlier => return true,
            Some((_, Last::Changed(_))) => String::new(),
            Some((_, Last::Refused(words))) => words.clone(),
            Some((_, Last::Unchanged(_))) | None => {
                match family {
                    Family::Workload(_) => self.forget(namespace, family),
                    Family::Image(_) => self.note(now, namespace, family, Last::Changed(name.into())),
                }
                return true;
            }
        };
        self.note(now, namespace, family, Last::Unchanged(words));
        false
    }

    /// An owner reports a refusal that a change of ours could have caused.
    pub fn refused(&mut self, now: Millis, namespace: &str, family: &Family, words: &str) {
        if matches!(self.last(now, namespace, family), None | Some((APPEARS_WITHIN.., Last::Unchanged(_)))) {
            self.note(now, namespace, family, Last::Refused(words.into()));
        }
    }

    /// The watch shows a pod of this `age`. Returns the refusal's words if its family is spared from now on.
    pub fn seen(&mut self, now: Millis, namespace: &str, family: &Family, age: Millis, paced: bool) -> Option<String> {
        let words = match self.last(now, namespace, family).filter(|(since, _)| age < since + APPEARS_WITHIN)? {
            (_, Last::Spared) if !paced => return None,
            (_, Last::Refused(words) | Last::Unchanged(words)) if !paced => words.clone(),
            // The other replica has let it in.
            (APPEARS_WITHIN.., Last::Changed(_)) if !paced => String::new(),
            _ => {
                self.forget(namespace, family);
                return None;
            }
        };
        self.note(now, namespace, family, Last::Spared);
        Some(words)
    }

    /// A try with the name of a pod that existed until now was lost for that reason.
    pub fn deleted(&mut self, now: Millis, namespace: &str, family: &Family, name: &str) {
        if matches!(self.last(now, namespace, family), Some((_, Last::Changed(tried))) if tried == name) {
            self.forget(namespace, family);
        }
    }

    pub fn spares(&self, now: Millis, namespace: &str, family: &Family) -> bool {
        matches!(self.last(now, namespace, family), Some((_, Last::Spared)))
    }

    pub fn spares_any(&self, now: Millis, namespace: &str) -> bool {
        self.0.get(namespace).is_some_and(|all| all.keys().any(|family| self.spares(now, namespace, family)))
    }

    pub fn forget_old(&mut self, now: Millis) {
        self.0.values_mut().for_each(|families| families.retain(|_, (at, _)| now < *at + MEMORY));
        self.0.retain(|_, families| !families.is_empty());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_is_spared_once_a_changed_pod_is_lost_and_an_unchanged_one_appears() {
        let (mut replicas, app) = ([Refusals::default(), Refusals::default()], Family::Image("app".into()));
        assert!(replicas[0].admit(0, "shop", &app, "a") && replicas[1].admit(1, "shop", &app, "b"));
        assert!(!replicas[0].admit(MINUTE, "shop", &app, "c"));
        for replica in &mut replicas {
            assert!(replica.seen(MINUTE, "shop", &app, 2 * MINUTE, false).is_none());
            assert!(replica.seen(MINUTE, "shop", &app, 0, false).is_some());
            assert!(!replica.admit(2 * MINUTE, "shop", &app, "d") && replica.admit(2 * MINUTE, "bank", &app, "d"));
            assert!(replica.admit(MINUTE + SUSPENSION, "shop", &app, "e"));
        }
    }

    #[test]
    fn pods_that_are_lost_either_way_or_only_late_spare_nobody() {
        let (mut refusals, app) = (Refusals::default(), Family::Image("app".into()));
        assert_eq!([0, 1, MINUTE].map(|now| refusals.admit(now, "shop", &app, "a")), [true, false, true]);
        assert!(!refusals.admit(2 * MINUTE, "shop", &app, "b"));
        assert_eq!([true, false].map(|paced| refusals.seen(2 * MINUTE, "shop", &app, 0, paced)), [None, None]);
        assert!(!refusals.spares_any(2 * MINUTE, "shop"));
    }

    #[test]
    fn a_workloads_pod_is_lost_only_when_its_owner_says_so() {
        let (mut refusals, web) = (Refusals::default(), Family::Workload("web".into()));
        assert!(refusals.admit(0, "shop", &web, "") && refusals.admit(MINUTE, "shop", &web, ""));
        refusals.refused(MINUTE, "shop", &web, "not here");
        assert!(!refusals.admit(MINUTE, "shop", &web, ""));
        assert_eq!(refusals.seen(MINUTE, "shop", &web, 0, false).as_deref(), Some("not here"));
    }
}
