//! Labels are kept packed, and read again when a policy changes.

use rampmeter_core::{Labels, Pod, Policy};

use crate::across_nodes::{START, held, listed};
use crate::by_hand::ByHand;
use crate::policies::after;

#[test]
fn a_later_policy_selects_each_replica_by_its_own_latest_labels() {
    let replica = |name: &str, service: &str| {
        let labels = Labels::from([("pod-name".into(), name.into()), ("service".into(), service.into())]);
        Pod { labels: labels.into(), ..held(name, "node", 0) }
    };
    let mut pacer = listed(Policy::default(), &[replica("a", "0"), replica("b", "1"), replica("c", "0")]);
    pacer.show(START, replica("c", "1"));
    pacer.delete(START, &replica("a", "0").id);
    pacer.show(START, replica("d", "0"));
    let policies = [0, 1].map(|service| after(Some(service), 2));
    policies.iter().for_each(|policy| pacer.set_policy(START, policy.clone()));
    let outlooks = pacer.policy_outlooks(START);
    assert_eq!(policies.map(|policy| outlooks[&policy.name].held), [1, 2]);
}
