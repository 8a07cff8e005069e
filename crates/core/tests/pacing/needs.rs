//! Apps that exit until others are up.

use rampmeter_core::{MINUTE, Millis, Need, Pacer, Reason, SECOND};
use rampmeter_sim::{Start, Strategy};

use crate::model::{Model, Service};
use crate::wakes::figures;

const CONFIG: usize = 7;
const DATABASE: usize = 8;

/// Fourteen apps need a config server, which needs a slow database. They are created in that order.
fn tiers() -> Vec<Service> {
    let app = Service { needs: vec![CONFIG], ..Service::new(2, 2 * SECOND, 30 * SECOND) };
    let config = Service { needs: vec![DATABASE], namespace: "platform", ..Service::new(1, 3 * SECOND, 30 * SECOND) };
    let database = Service { wait: 15 * SECOND, namespace: "data", ..Service::new(1, 6 * SECOND, MINUTE) };
    [vec![app; 7], vec![config, database]].concat()
}

fn needs(model: &Model, service: usize) -> Vec<usize> {
    let mut needs: Vec<_> = model.profile(service as u64).needs.iter().map(|need| need.owner as usize).collect();
    needs.sort_unstable();
    needs
}

fn learned(services: &[Service], seed: u64) -> Model {
    let mut model = Model::congested(1, services, seed);
    figures(&mut model);
    model.again()
}

fn began(model: &Model, service: usize) -> Millis {
    model.log().starts.iter().find(|(_, own)| *own == service).unwrap().0
}

#[test]
fn one_wake_shows_the_order_and_the_next_has_no_restart() {
    let mut sums = [0.0; 3];
    for seed in 0..20 {
        let mut first = Model::congested(1, &tiers(), seed);
        let long_probes = figures(&mut Model::congested(1, &tiers(), seed).by(Strategy::LongProbes));
        let first_figures = figures(&mut first);
        let mut second = first.again();
        assert!((0..=DATABASE).all(|own| !second.profile(own as u64).samples.is_empty()), "seed {seed}");
        let all = [long_probes, first_figures, figures(&mut second)];
        assert_eq!(all[2].2, 0, "seed {seed}");
        assert_eq!((needs(&second, CONFIG), needs(&second, DATABASE)), (vec![DATABASE], vec![]), "seed {seed}");
        assert!(
            (0..CONFIG).all(|app| [&[CONFIG][..], &[CONFIG, DATABASE]].contains(&&*needs(&second, app))),
            "seed {seed}"
        );
        sums.iter_mut().zip(all).for_each(|(sum, own)| *sum += own.0 / 20_000.0);
    }
    println!("long probes, first and learned: {sums:?}");
    assert!(sums[2] < sums[0], "{sums:?}");
}

#[test]
fn a_replicas_exit_spares_its_siblings_until_something_else_is_up() {
    let app = Service { needs: vec![1], ..Service::new(12, 4 * SECOND, 30 * SECOND) };
    let mut model = Model::new(1, &[app, Service { wait: MINUTE, ..Service::new(1, SECOND, 2 * MINUTE) }], 0);
    model.run_until(55 * SECOND, |_| false);
    let spent = model.log().starts.iter().filter(|(_, service)| *service == 0).count();
    assert!(spent <= 4, "{spent}");
    assert_eq!(model.pod(11).ticket.unwrap().reason, Some(Reason::ReplicaExited));
    assert!(model.run_until(4 * MINUTE, Model::all_ready));
}

#[test]
fn a_hold_names_nothing_in_another_namespace() {
    let mut model = learned(&tiers(), 0);
    model.run_until(20 * SECOND, |_| false);
    let ticket = model.pod(0).ticket.unwrap();
    assert_eq!(ticket.reason, Some(Reason::Needs));
    assert!(!ticket.to_text().contains("platform") && !ticket.to_text().contains("data"), "{ticket:?}");
}

#[test]
fn a_need_that_never_comes_holds_little_longer_than_it_took_and_is_then_disproved() {
    let (app, database) = (Service::new(1, SECOND, MINUTE), Service::new(1, SECOND, 5 * MINUTE));
    let mut model = learned(&[Service { needs: vec![1], ..app }, Service { wait: 20 * SECOND, ..database }], 0);
    let took = model.profile(0).needs[0].took;
    model = model.with(|cluster| cluster.services[0].needs.clear());
    model.change_start(1, Start { wait: 4 * MINUTE, ..Start::of_one_thread(SECOND) });
    assert!(model.run_until(2 * MINUTE, |model| model.is_ready(0)));
    assert!((took..took * 3 / 2 + 25 * SECOND).contains(&began(&model, 0)), "{} for {took}", began(&model, 0));
    assert!(needs(&model.again(), 0).is_empty());
}

#[test]
fn a_cycle_holds_nobody_and_neither_does_a_lower_priority_or_a_pacer_that_learns_no_order() {
    let with_needs = |priority: i32, edges: &[(u64, u64)]| {
        let slow = Service { wait: 30 * SECOND, ..Service::new(1, SECOND, MINUTE) };
        learned(&[Service { priority, ..slow.clone() }, slow], 0).with(|cluster| {
            for &(from, owner) in edges {
                cluster.profiles.get_mut(&from).unwrap().profile.needs.push(Need { owner, took: MINUTE });
            }
        })
    };
    let waits = |mut model: Model| model.run_until(2 * MINUTE, Model::all_ready) && began(&model, 0) > 20 * SECOND;
    assert_eq!(
        [with_needs(0, &[(0, 1)]), with_needs(0, &[(0, 1), (1, 0)]), with_needs(1, &[(0, 1)])].map(waits),
        [true, false, false]
    );
    let mut switched_off = with_needs(0, &[(0, 1)]);
    switched_off.pacer = switched_off.pacer.take().map(Pacer::without_learned_order);
    assert!(!waits(switched_off));
}

#[test]
fn one_exit_teaches_nothing() {
    let app = Service { needs: vec![1], ..Service::new(1, 8 * SECOND, MINUTE) };
    let mut model = Model::new(4, &[app, Service { wait: 5 * SECOND, ..Service::new(1, SECOND, MINUTE) }], 0);
    assert_eq!(figures(&mut model).2, 1);
    assert!(needs(&model.again(), 0).is_empty());
}

#[test]
fn an_order_that_was_half_learned_is_completed_by_a_single_exit() {
    let slow = |wait| Service { wait, ..Service::new(1, SECOND, MINUTE) };
    let app = Service { needs: vec![1], ..Service::new(1, 8 * SECOND, MINUTE) };
    let model = learned(&[app, slow(25 * SECOND), slow(32 * SECOND)], 0);
    let mut model = model.with(|cluster| {
        cluster.services[0].needs.push(2);
        cluster.profiles.get_mut(&0).unwrap().profile.needs.retain(|need| need.owner == 1);
    });
    assert_eq!(figures(&mut model).2, 1);
    assert_eq!(needs(&model.again(), 0), [1, 2]);
}
