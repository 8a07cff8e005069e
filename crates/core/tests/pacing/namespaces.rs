//! What one namespace's claims may cost another.

use rampmeter_core::{
    Action, Basis, DEFAULT_MAX_WAIT, Learned, MINUTE, Millis, Pacer, Pod, Profile, SECOND, Sample, Stage, Tail,
};
use rampmeter_sim::Cluster;

use crate::model::{Model, NODE, Service};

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
    let sample = Sample { most: HOUR, basis, wait: WAIT, most_wait: WAIT, millicores, ..Sample::default() };
    let profile = Profile {
        samples: vec![sample; 7],
        tails: vec![Tail { cpu: HOUR, lasts: 10 * MINUTE }],
        relies_on_kill: false,
    };
    cluster.profiles.insert(0, Learned { workload: 0, profile });
}

/// Eight pods of another namespace come one after another. Returns when they are Ready, and the longest wait that any
/// was told to expect.
fn beside(cores: u64, is_read: bool, greedy: &Service, claim: Claim) -> (Millis, Millis) {
    let fleet = [greedy.clone(), Service::new(8, 2 * SECOND, 15 * SECOND)];
    let mut model = Model::new(cores, &fleet, 0).with(|own| {
        (own.machines[0].is_read, own.services[1].is_ordered) = (is_read, true);
        claim(own);
    });
    let mut told = 0;
    while model.now < HOUR && !model.is_ready(1) {
        let now = model.now + 5 * SECOND;
        model.run_until(now, |_| false);
        let queue = model.pacer().outlook(now).remove(0).queue;
        let others = queue.iter().filter(|own| own.is_held && &*own.pod.namespace != greedy.namespace);
        told = others.map(|own| own.hold.expected).fold(told, Millis::max);
    }
    assert!(model.log().kills.iter().all(|&(_, pod)| pod < greedy.replicas as usize));
    (model.now, told)
}

#[test]
fn pods_that_sleep_delay_another_namespace_by_one_reservation_whatever_they_claim() {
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
        let (alone, _) = beside(cores, is_read, &sleeper(0, MINUTE), |_| {});
        for (name, greedy, claim) in &cases {
            let (ready, told) = beside(cores, is_read, greedy, *claim);
            let figures = (name, cores, is_read, ready.saturating_sub(alone) / SECOND, told / SECOND);
            // With no counters, sleep is told from work only once a start is a minute past its reservation.
            let longest = if is_read { 100 * SECOND } else { 150 * SECOND };
            // A queue of starts that could be honest is believed until the first of them has overstayed.
            let may_be_honest = ["many of a minute", "many with no annotation"].contains(name);
            wrong.extend((ready > alone + longest || (told > 3 * MINUTE && !may_be_honest)).then_some(figures));
        }
    }
    assert_eq!(wrong, []);
}

#[test]
fn sleepers_that_are_deleted_and_made_again_share_one_reservation() {
    let model = Model::new(1, &[sleeper(1, 10 * MINUTE), Service::new(1, SECOND, 15 * SECOND)], 0);
    let (life, waiting) = (20 * SECOND, Stage::Waiting { run: 0, age: 0 });
    let running = |age, ready_after| Stage::Running { run: 0, age, ready_after };
    let lives = [
        [running(0, None), running(life, None)],
        [running(0, None), running(life, Some(life))],
        [Stage::Launching, Stage::Stopped],
    ];
    for [first, last] in lives {
        let mut pacer = Pacer::new(DEFAULT_MAX_WAIT);
        pacer.node_changed(0, NODE, 1000, true);
        pacer.end_list(0);
        // Whether a pod of the other namespace may go in the middle of one sleeper's life.
        let mut is_let_go = |made: Millis| {
            let mut asleep = Pod { stage: waiting, owner: None, declared_cost: Some(HOUR), ..model.pod(0) };
            asleep.id.uid = made.to_string().into();
            pacer.pod_changed(made, None, asleep.clone());
            pacer.pod_changed(made, None, Pod { stage: first, ..asleep.clone() });
            let (other, comes) = (Pod { stage: waiting, images: 1, ..model.pod(1) }, made + life / 2);
            pacer.pod_changed(comes, None, other.clone());
            let lets_go = |own: &Action| matches!(own, Action::Write { ticket, .. } if ticket.may_let_go());
            let is_let_go = pacer.decide(comes).iter().any(lets_go);
            pacer.pod_gone(comes, None, &other.id);
            pacer.pod_changed(made + life - 1, None, Pod { stage: last, ..asleep.clone() });
            pacer.pod_gone(made + life, None, &asleep.id);
            is_let_go
        };
        let held: Vec<_> = (0..15 * MINUTE).step_by(life as usize).filter(|&made| !is_let_go(made)).collect();
        assert_eq!(held, [0, life, 2 * life], "{last:?}");
        assert!(!is_let_go(HOUR), "the reservation comes back");
    }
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
fn a_learned_wait_may_outlast_the_reservation() {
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
fn a_start_that_really_computes_keeps_its_cpu_in_any_namespace() {
    for (namespace, is_read) in [("test", true), ("other", true), ("other", false)] {
        let hog = Service { priority: 1, declared: true, ..Service::new(1, 4 * MINUTE, 5 * MINUTE) };
        let light = Service { namespace, ..Service::new(3, 50, MINUTE) };
        let mut model = Model::new(1, &[hog, light], 0).with(|own| {
            (own.machines[0].is_read, own.services[1].pod.declared_cost) = (is_read, Some(5 * MINUTE));
        });
        model.run_until(230 * SECOND, |_| false);
        assert_eq!(model.log().starts.len(), 1, "{namespace}, {is_read}");
        assert!(model.run_until(10 * MINUTE, Model::all_ready) && model.restarts() == 0);
    }
}
