//! Works out the next permit from the last one and from what the controller has seen since.
//!
//! Nothing can stop a faulty injection while the controller is down, so the permit allows only what has been seen to
//! work. It is also the only record of that, because a namespace that is scaled to zero has no pods to show it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use rampmeter_core::{HoldAt, Millis, SECOND, Terms};

use super::{ForeignKind, InjectionPermitSpec, NamespacePermit};
use crate::admission::inject::{Image, Minimums};
use crate::cluster::node::ForeignNode;

/// Keeps the object under etcd's limit.
const MOST_NAMESPACES: usize = 5000;
const MOST_SERVICE_ACCOUNTS: usize = 100;
const MOST_WORKLOADS: usize = 20;
const DAY: SignedDuration = SignedDuration::from_hours(24);
const FOREIGN_MEMORY: SignedDuration = SignedDuration::from_hours(14 * 24);
/// What the policy gives a waiter in place of whole cores, which the static CPU manager would pin.
const ALMOST_A_CORE: u64 = 999;

/// The pods of one namespace whose waiter has run.
#[derive(Clone, Debug, Default)]
pub struct Sighting {
    /// When the newest pod whose waiter has run was created, or when a caught pod recovered.
    pub newest: Timestamp,
    pub service_accounts: BTreeSet<String>,
}

pub struct NamespaceEvidence<'a> {
    pub name: &'a str,
    pub uid: &'a str,
    pub sighting: Option<&'a Sighting>,
    /// The image fails here, or a policy refuses it.
    pub is_guarded: bool,
    /// Of every policy that selects the namespace, whichever pods it selects.
    pub terms: Terms,
    pub minimums: Vec<&'a Minimums>,
    /// The workloads that rely on being killed, each as its kind, a slash and its name.
    pub keep_own_probes: Vec<&'a str>,
}

pub struct Evidence<'a> {
    pub now: Timestamp,
    pub image: &'a Image,
    pub max_wait: Millis,
    pub is_paused: bool,
    /// The image fails on a node, or everywhere.
    pub is_guarded: bool,
    pub foreign_nodes: &'a [ForeignNode],
    pub namespaces: Vec<NamespaceEvidence<'a>>,
}

fn repository(image: &str) -> &str {
    let name = image.rfind('/').map_or(0, |slash| slash + 1);
    image[name..].find([':', '@']).map_or(image, |end| &image[..name + end])
}

/// Since when the image is in doubt. A doubt stays after its guard has reset, and after a restart of the controller.
/// Only a waiter that runs later ends it.
fn doubt(last: Option<Timestamp>, is_guarded: bool, newest: Option<Timestamp>, now: Timestamp) -> Option<Timestamp> {
    last.filter(|&since| newest.is_none_or(|newest| newest <= since))
        .or(is_guarded.then_some(now.max(newest.unwrap_or(now))))
}

/// `None` until a waiter has run.
pub fn renew(last: Option<&InjectionPermitSpec>, evidence: &Evidence) -> Option<InjectionPermitSpec> {
    let Evidence { now, image, .. } = *evidence;
    let newest = evidence.namespaces.iter().filter_map(|namespace| Some(namespace.sighting?.newest)).max();
    let mut permit = last.cloned().or(newest.map(|_| InjectionPermitSpec::default()))?;
    // After an upgrade the old image serves until the new one has run.
    if newest.is_some() {
        if repository(&permit.image) != repository(&image.reference) || permit.pull_secrets != image.pull_secrets {
            permit.namespaces.clear();
        }
        permit.image.clone_from(&image.reference);
        permit.architectures.clone_from(&image.architectures);
        permit.pull_secrets.clone_from(&image.pull_secrets);
    }
    permit.paused = evidence.is_paused;
    permit.doubted_since = doubt(permit.doubted_since, evidence.is_guarded, newest, now);
    renew_foreign_nodes(&mut permit, evidence);

    let mut known = std::mem::take(&mut permit.namespaces);
    let renewed = evidence.namespaces.iter().filter_map(|namespace| {
        let last = known.remove(namespace.name).filter(|last| last.uid == namespace.uid);
        Some((namespace.name.to_owned(), renew_namespace(last, namespace, evidence)?))
    });
    permit.namespaces = renewed.take(MOST_NAMESPACES).collect();
    Some(permit)
}

fn renew_foreign_nodes(permit: &mut InjectionPermitSpec, evidence: &Evidence) {
    let (now, architectures) = (evidence.now, &permit.architectures);
    let remembered = permit.foreign_nodes.drain(..).filter(|kind| {
        now < kind.last_seen + FOREIGN_MEMORY
            && kind.labels.iter().any(|(key, value)| crate::cluster::node::is_foreign(key, value, architectures))
    });
    let mut kinds: BTreeMap<_, _> = remembered.map(|kind| ((kind.labels, kind.taints), kind.last_seen)).collect();
    for node in evidence.foreign_nodes {
        let seen = kinds.entry((node.platform(), node.taint_keys())).or_insert(now);
        *seen = if now < *seen + DAY { *seen } else { now };
    }
    let kind = |((labels, taints), last_seen)| ForeignKind { labels, taints, last_seen };
    permit.foreign_nodes = kinds.into_iter().map(kind).collect();
}

fn renew_namespace(last: Option<NamespacePermit>, own: &NamespaceEvidence, all: &Evidence) -> Option<NamespacePermit> {
    let last = last.or(own.sighting.map(|_| NamespacePermit::default()))?;
    let doubted_since = doubt(last.doubted_since, own.is_guarded, own.sighting.map(|seen| seen.newest), all.now);
    let seen = own.sighting.into_iter().flat_map(|seen| seen.service_accounts.iter().cloned());
    let accounts: BTreeSet<_> = last.service_accounts.into_iter().chain(seen).collect();
    let needs_whole_cores = own.minimums.iter().any(|minimums| minimums.millicores() > ALMOST_A_CORE);
    let objections = [
        (doubted_since.is_some(), "the waiter failed or was refused here, and has run in no later pod"),
        (own.terms.hold_at() == HoldAt::Scheduling, "a StartPolicy holds pods here at scheduling"),
        (needs_whole_cores, "a LimitRange asks for a whole core"),
    ];
    let for_all_pods = own.terms.policies().iter().filter(|policy| policy.pods.is_none());
    let min_patience = for_all_pods.filter_map(|policy| policy.min_patience).max();
    Some(NamespacePermit {
        uid: own.uid.into(),
        ticket: own.terms.unattended_ticket(all.max_wait).to_text(),
        service_accounts: accounts.into_iter().take(MOST_SERVICE_ACCOUNTS).collect(),
        min_patience_seconds: min_patience.map(|time| time.div_ceil(SECOND) as i64),
        keep_own_probes: own.keep_own_probes.iter().take(MOST_WORKLOADS).map(|&name| name.into()).collect(),
        withheld: objections.into_iter().find_map(|(applies, cause)| applies.then(|| cause.into())),
        doubted_since,
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rampmeter_core::{DEFAULT_MAX_WAIT, Labels, Policy};
    use serde_json::json;

    use super::*;

    fn day(number: i64) -> Timestamp {
        Timestamp::UNIX_EPOCH + DAY * number as i32
    }

    /// A controller with this image, on this day, in a cluster whose one namespace last had a waiter run on `ran`.
    fn next(
        last: Option<&InjectionPermitSpec>,
        (image, today, ran): (&str, i64, Option<i64>),
        change: impl FnOnce(&mut Evidence),
    ) -> Option<InjectionPermitSpec> {
        let image = Image { reference: image.into(), architectures: vec!["amd64".into()], pull_secrets: Vec::new() };
        let sighting = ran.map(|ran| Sighting { newest: day(ran), ..Sighting::default() });
        let (sighting, terms) = (sighting.as_ref(), Terms::default());
        let shop = NamespaceEvidence {
            name: "shop",
            uid: "1",
            sighting,
            is_guarded: false,
            terms,
            minimums: vec![],
            keep_own_probes: vec![],
        };
        let mut evidence = Evidence {
            now: day(today),
            image: &image,
            max_wait: DEFAULT_MAX_WAIT,
            is_paused: false,
            is_guarded: false,
            foreign_nodes: &[],
            namespaces: vec![shop],
        };
        change(&mut evidence);
        renew(last, &evidence)
    }

    fn first() -> Option<InjectionPermitSpec> {
        next(None, ("a.test/r:1", 1, Some(1)), |_| {})
    }

    fn allows(permit: &Option<InjectionPermitSpec>) -> Option<&str> {
        let permit = permit.as_ref().filter(|permit| permit.doubted_since.is_none())?;
        permit.namespaces.get("shop").filter(|shop| shop.withheld.is_none()).map(|_| permit.image.as_str())
    }

    #[test]
    fn only_what_has_run_is_permitted_and_a_sleeping_namespace_is_remembered() {
        assert_eq!(next(None, ("a.test/r:1", 1, None), |_| {}), None);
        assert_eq!(allows(&first()), Some("a.test/r:1"));
        assert_eq!(next(first().as_ref(), ("a.test/r:2", 2, None), |_| {}), first());
        assert_eq!(allows(&next(first().as_ref(), ("a.test/r:2", 2, Some(2)), |_| {})), Some("a.test/r:2"));
        assert_eq!(allows(&next(first().as_ref(), ("a.test/r:1", 2, None), |all| all.namespaces[0].uid = "2")), None);
    }

    #[test]
    fn another_repository_has_to_run_in_each_namespace_again() {
        let elsewhere = |all: &mut Evidence| {
            let (sighting, terms) = (all.namespaces[0].sighting.take(), Terms::default());
            let bank = NamespaceEvidence {
                name: "bank",
                uid: "2",
                sighting,
                is_guarded: false,
                terms,
                minimums: vec![],
                keep_own_probes: vec![],
            };
            all.namespaces.push(bank);
        };
        let after = |image| next(first().as_ref(), (image, 2, Some(2)), elsewhere);
        assert_eq!(allows(&after("a.test/r:2@sha256:1f")), Some("a.test/r:2@sha256:1f"));
        assert_eq!(allows(&after("b.test:5000/r:2")), None);
    }

    #[test]
    fn a_guard_withholds_it_until_a_later_pod_has_run() {
        let guards: [fn(&mut Evidence); 2] = [|all| all.is_guarded = true, |all| all.namespaces[0].is_guarded = true];
        for trip in guards {
            let tripped = next(first().as_ref(), ("a.test/r:1", 2, Some(1)), trip);
            assert_eq!(allows(&tripped), None);
            assert_eq!(next(tripped.as_ref(), ("a.test/r:1", 3, Some(1)), trip), tripped);
            assert_eq!(next(tripped.as_ref(), ("a.test/r:1", 3, Some(1)), |_| {}), tripped);
            assert_eq!(next(tripped.as_ref(), ("a.test/r:1", 4, Some(4)), |_| {}), first());
        }
    }

    #[test]
    fn a_namespace_with_gates_gets_no_waiter() {
        let gates = [Arc::new(Policy { hold_at: HoldAt::Scheduling, ..Policy::default() })];
        let terms = Terms::of(&gates, &Labels::new(), &Labels::new());
        assert_eq!(
            allows(&next(first().as_ref(), ("a.test/r:1", 2, None), |all| all.namespaces[0].terms = terms)),
            None
        );
    }

    #[test]
    fn it_carries_a_min_patience_for_all_pods_and_the_workloads_that_keep_their_probes() {
        let patient = [Arc::new(Policy { min_patience: Some(90_500), ..Policy::default() })];
        let permit = next(first().as_ref(), ("a.test/r:1", 2, None), |all| {
            all.namespaces[0].terms = Terms::of_any_pod(&patient, &Labels::new());
            all.namespaces[0].keep_own_probes = vec!["Deployment/web"];
        });
        let shop = &permit.unwrap().namespaces["shop"];
        assert_eq!((shop.min_patience_seconds, &shop.keep_own_probes), (Some(91), &vec!["Deployment/web".into()]));
    }

    #[test]
    fn foreign_nodes_are_remembered_while_they_are_away() {
        let node = serde_json::from_value(json!({"metadata": {"labels": {"kubernetes.io/arch": "arm64"}}})).unwrap();
        let nodes = vec![ForeignNode::of(&node); 2].leak();
        let seen = next(first().as_ref(), ("a.test/r:1", 2, None), |all| all.foreign_nodes = nodes);
        let kinds_on = |today| next(seen.as_ref(), ("a.test/r:1", today, None), |_| {}).unwrap().foreign_nodes.len();
        assert_eq!([3, 20].map(kinds_on), [1, 0]);
    }
}
