//! Whom `after` holds in a wake and outside one, with pods moved from stage to stage by hand.

use rampmeter_core::{Awaited, Hold, Job, Labels, MINUTE, Millis, News, Pacer, Pod, Reason, SECOND, Stage};

use crate::across_nodes::{READY, START, held, listed};
use crate::by_hand::ByHand;
use crate::policies::after;

fn labels(service: u64) -> Labels {
    Labels::from([("service".into(), service.to_string())])
}

/// Each has a node of its own.
fn pod(name: &str, service: u64) -> Pod {
    Pod { labels: labels(service).into(), owner: Some(service), workload: service, ..held(name, name, 0) }
}

fn ready(name: &str, service: u64) -> Pod {
    Pod { stage: READY, ..pod(name, service) }
}

fn with(pods: &[Pod]) -> Pacer {
    listed(after(Some(0), 1), pods)
}

/// How `after` holds the pod called `new`, if it does.
fn hold(pacer: &mut Pacer, now: Millis) -> Option<Hold> {
    let mut queued = pacer.outlook(now).into_iter().flat_map(|node| node.queue);
    Some(queued.find(|own| &*own.pod.name == "new").unwrap().hold).filter(|hold| hold.reason == Reason::After)
}

#[test]
fn outside_a_wake_only_a_dependency_with_pods_and_none_ready_holds() {
    let next_version = Pod { workload: 9, ..pod("new", 0) };
    let of_job = Pod { owner: None, is_of_job: true, ..pod("new", 0) };
    for new in [pod("new", 0), next_version, of_job] {
        for (databases, holds_by_day) in
            [(vec![], false), (vec![ready("primary", 1), pod("extra", 1)], false), (vec![pod("primary", 1)], true)]
        {
            let mut pacer = with(&[databases, vec![new.clone()]].concat());
            assert!(hold(&mut pacer, START).is_some());
            pacer.show(START, ready("old", 0));
            assert_eq!(hold(&mut pacer, START).is_some(), holds_by_day);
        }
    }
}

#[test]
fn the_replacement_of_an_only_replica_is_no_wake_and_the_next_morning_is() {
    for (gap, is_wake) in [(2 * SECOND, false), (MINUTE, true)] {
        let (old, gone) = (ready("old", 0), START + MINUTE);
        let mut pacer = with(std::slice::from_ref(&old));
        pacer.show(START, Pod { is_deleted: true, stage: Stage::Stopped, ..old.clone() });
        pacer.delete(gone, &old.id);
        pacer.show(gone + gap, pod("new", 0));
        assert_eq!(hold(&mut pacer, gone + gap).is_some(), is_wake);
    }
}

#[test]
fn a_job_is_awaited_until_it_or_a_newer_one_has_succeeded() {
    let mut pacer = with(&[ready("old", 0), pod("new", 0)]);
    let mut holds_after = |name: &str, created, has_succeeded| {
        pacer.hear(START, News::Job(pod(name, 1).id, Some(Job { labels: labels(1), created, has_succeeded })));
        pacer.set_policy(START, after(Some(0), 1));
        hold(&mut pacer, START).is_some()
    };
    assert!(!holds_after("long-ago", 1, Some(true)));
    assert!(holds_after("between-two-tries", 2, None));
    assert!(holds_after("between-two-tries", 2, Some(false)));
    assert!(holds_after("again", 3, None));
    assert!(!holds_after("again", 3, Some(true)));
}

#[test]
fn a_jobs_running_pod_is_not_ready_but_a_cron_jobs_is() {
    for (owner, holds) in [(None, true), (Some(1), false)] {
        let running = Pod { owner, is_of_job: true, ..ready("job", 1) };
        assert_eq!(hold(&mut with(&[running, pod("new", 0)]), START).is_some(), holds);
    }
}

#[test]
fn a_tenant_is_not_told_what_it_waits_for_in_another_namespace() {
    let database = pod("payroll", 1);
    let hold = hold(&mut with(&[database.clone(), pod("new", 0)]), START).unwrap();
    for awaited in [Awaited::Pod(database.id.clone()), Awaited::Job(database.id.clone())] {
        let hold = Hold { awaited: Some(awaited), ..hold.clone() };
        assert!(hold.cause(Some("test")).contains("test/payroll"));
        assert!(!["test", "payroll"].iter().any(|name| hold.cause(Some("other")).contains(name)));
    }
}

#[test]
fn a_policy_knows_which_of_its_selectors_have_matched() {
    let pacer = with(&[ready("old", 0)]);
    let outlook = pacer.policy_outlooks(START).into_values().next().unwrap();
    assert_eq!(Vec::from_iter(outlook.matched), [None]);
}
