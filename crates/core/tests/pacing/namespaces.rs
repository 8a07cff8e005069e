//! What one namespace's claims may cost another.

use rampmeter_core::{Basis, Learned, MINUTE, Millis, Profile, SECOND, Sample, Tail};
use rampmeter_sim::Cluster;

use crate::fleets::calm;
use crate::model::{Model, Service};

const HOUR: Millis = 60 * MINUTE;

/// It uses no CPU and is never Ready. Its priority puts it ahead of the others.
fn sleeper(replicas: u32, patience: Millis) -> Service {
    Service { wait: 24 * HOUR, namespace: "greedy", priority: 1, ..Service::new(replicas, 1, patience) }
}

type Claim = fn(&mut Cluster);

fn declares<const CPU: Millis>(cluster: &mut Cluster) {
    cluster.services[0].pod.declared_cost = Some(CPU);
}

fn forges<const WAIT: Millis>(cluster: &mut Cluster) {
    let (basis, millicores) = (Basis::Counters(HOUR), Some(64_000));
    let sample = Sample { wait: WAIT, most_wait: WAIT, millicores, ..Sample::new(basis, 0, HOUR) };
    let profile = Profile {
        needs: Vec::new(),
        samples: vec![sample; 7],
        tails: vec![Tail { cpu: HOUR, lasts: 10 * MINUTE }],
        relies_on_kill: false,
    };
    cluster.profiles.insert(0, Learned { workload: 0, profile });
}

/// Eight pods of another namespace come one after another. Returns when they are Ready.
fn beside(cores: u64, is_read: bool, greedy: &Service, claim: Claim) -> Millis {
    let fleet = [greedy.clone(), Service::new(8, 2 * SECOND, 15 * SECOND)];
    let mut model = Model::new(cores, &fleet, 0).with(|own| {
        (own.machines[0].is_read, own.services[1].is_ordered) = (is_read, true);
        claim(own);
    });
    model.run_until(HOUR, |model| model.is_ready(1));
    assert!(model.log().kills.iter().all(|&(_, pod)| pod < greedy.replicas as usize));
    model.now
}

#[test]
fn many_pods_that_sleep_delay_another_namespace_only_briefly_whatever_they_claim() {
    let cases: [(&str, Service, Claim); 16] = [
        ("an hour", sleeper(1, 10 * MINUTE), declares::<HOUR>),
        ("a minute", sleeper(1, 10 * MINUTE), declares::<MINUTE>),
        ("no annotation", sleeper(1, 10 * MINUTE), |_| {}),
        ("many of an hour", sleeper(30, 10 * MINUTE), declares::<HOUR>),
        ("many of a minute", sleeper(30, 2 * MINUTE), declares::<MINUTE>),
        ("many with no annotation", sleeper(30, 10 * MINUTE), |_| {}),
        ("endless patience", sleeper(30, 20 * HOUR), declares::<HOUR>),
        ("hardly any patience", sleeper(30, 3 * SECOND), declares::<HOUR>),
        ("a high request", Service { request: 900, ..sleeper(30, 10 * MINUTE) }, declares::<HOUR>),
        ("a low limit", Service { limit: Some(300), ..sleeper(30, 10 * MINUTE) }, declares::<HOUR>),
        ("the same priority", Service { priority: 0, ..sleeper(30, 10 * MINUTE) }, declares::<HOUR>),
        ("no waiter", sleeper(30, 10 * MINUTE), |own| {
            (own.services[0].pod.has_waiter, own.services[0].pod.declared_cost) = (false, Some(HOUR))
        }),
        ("a forged profile", sleeper(30, 10 * MINUTE), forges::<0>),
        ("a forged wait", sleeper(30, 10 * MINUTE), forges::<{ 30 * SECOND }>),
        ("a long forged wait", sleeper(30, 10 * MINUTE), forges::<{ 4 * MINUTE }>),
        ("an endless forged wait", sleeper(30, 10 * MINUTE), forges::<HOUR>),
    ];
    let mut wrong = Vec::new();
    for (cores, is_read) in [(1, true), (1, false), (8, true), (8, false)] {
        let alone = beside(cores, is_read, &sleeper(0, MINUTE), |_| {});
        for (name, greedy, claim) in &cases {
            let delay = beside(cores, is_read, greedy, *claim).saturating_sub(alone);
            // The sleepers have the higher priority, so as many as fit go first, a few at a time.
            let longest = if is_read { 100 * SECOND } else { 150 * SECOND };
            wrong.extend((delay > longest).then_some((name, cores, is_read, delay / SECOND)));
        }
    }
    assert_eq!(wrong, []);
}

#[test]
fn starts_that_wait_and_then_compute_are_safe_from_other_namespaces() {
    for (seed, is_read) in [(0, true), (1, true), (2, false), (3, false)] {
        for namespaces in [2, 8] {
            let names = ["a", "b", "c", "d", "e", "f", "g", "h"].into_iter().take(namespaces).cycle();
            let fleet: Vec<_> = names.take(16).map(|namespace| Service { namespace, ..Service::late() }).collect();
            let mut model = Model::congested(8, &fleet, seed).with(|own| own.machines[0].is_read = is_read);
            for _ in 0..2 {
                assert!(model.run_until(HOUR, Model::all_ready));
                assert_eq!(model.restarts(), 0, "seed {seed}, {namespaces} namespaces");
                model = model.again();
            }
        }
    }
}

#[test]
fn long_waits_kill_no_start_in_any_namespace() {
    for (seed, wait) in [(0, 70), (1, 90), (2, 150)] {
        let late = |namespace| Service { namespace, wait: wait * SECOND, failures: 2 * wait + 10, ..Service::late() };
        let fleet: Vec<_> = ["a", "b"].repeat(8).into_iter().map(late).collect();
        let mut model = Model::congested(4, &fleet, seed);
        for _ in 0..2 {
            assert!(model.run_until(HOUR, Model::all_ready) && model.restarts() == 0, "a wait of {wait} s");
            model = model.again();
        }
    }
}

#[test]
fn one_pod_that_sleeps_adds_at_most_five_seconds_to_a_calm_wake() {
    let claims: [Claim; 3] = [declares::<HOUR>, declares::<MINUTE>, |_| {}];
    for (seed, claim, patience) in (0..18).map(|seed| (seed, claims[seed as usize % 3], [30, 900][seed as usize % 2])) {
        let [alone, beside] = [0, 1].map(|sleepers| {
            let fleet = [vec![sleeper(sleepers, patience * SECOND)], calm()].concat();
            let mut model = Model::congested(1, &fleet, seed).with(claim);
            assert!(model.run_until(HOUR, |model| (1..fleet.len()).all(|service| model.is_ready(service))));
            model.now
        });
        assert!(beside <= alone + 5 * SECOND, "seed {seed}: {beside} against {alone}");
    }
}

#[test]
fn a_start_of_seven_minutes_is_protected_from_a_stream_of_others_to_its_end() {
    for (namespace, is_read, declared) in [("test", true, false), ("other", true, true), ("other", false, false)] {
        let long = Service { priority: 1, declared, ..Service::new(1, 406 * SECOND, 450 * SECOND) };
        let others = Service { namespace, ..Service::new(10, 10 * SECOND, MINUTE) };
        let mut model =
            Model::new(1, &[vec![long], vec![others; 8]].concat(), 0).with(|own| own.machines[0].is_read = is_read);
        assert!(model.run_until(HOUR, Model::all_ready));
        assert_eq!(model.restarts(), 0, "{namespace}, {is_read}");
    }
}
