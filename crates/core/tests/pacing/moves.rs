//! Held pods that are moved to nodes which join late.

use rampmeter_core::rebalance::Rebalancer;
use rampmeter_core::{MINUTE, Millis, News, Pod, Policy, SECOND, Stage};
use rampmeter_sim::{Machine, Strategy};

use crate::model::{Model, Service};
use crate::wakes::figures;

/// Sixteen starts of 15 s land on one core, and a node of `cores` joins 15 s later.
fn pile(cores: u64, rebalance: bool) -> Model {
    let late = Machine { arrives: 15 * SECOND, ..Machine::new("late", cores * 1000) };
    let model = Model::congested(1, &vec![Service::new(2, 15 * SECOND, MINUTE); 8], 0);
    model.with(|cluster| cluster.machines.push(late)).under([Policy { rebalance, ..Policy::default() }])
}

#[test]
fn a_late_node_halves_the_wake_and_gets_no_more_than_it_can_use() {
    let long_probes = figures(&mut pile(8, false).by(Strategy::LongProbes)).0;
    let mut model = pile(8, true);
    let (all_ready, _, restarts) = figures(&mut model);
    assert!(all_ready <= long_probes / 2.0 && restarts == 0 && model.moves() < 16, "{all_ready} beside {long_probes}");

    let mut small = pile(1, true);
    small.run_until(25 * SECOND, |_| false);
    assert!((1..=2).contains(&small.moves()), "{}", small.moves());
    assert!(figures(&mut small).0 < 0.7 * long_probes && small.moves() <= 8, "{}", small.moves());
}

#[test]
fn nothing_is_moved_unasked_or_to_a_node_without_room() {
    let full = pile(8, true).with(|cluster| cluster.machines[1].most_pods = 0);
    for mut model in [pile(8, false), full] {
        figures(&mut model);
        assert_eq!(model.moves(), 0);
    }
}

#[test]
fn a_workload_whose_replacement_comes_back_or_stays_pending_is_left_alone() {
    let moves_after = |replacement: &dyn Fn(Pod) -> Option<Pod>| {
        let mut model = Model::congested(1, &[Service::new(12, 15 * SECOND, MINUTE)], 0);
        model.run_until(20 * SECOND, |_| false);
        model.tell(News::Node { name: "idle".into(), millicores: 8000, cpus: 8, is_ready: true });
        let mut rebalancer = Rebalancer::default();
        let choose = |model: &mut Model, rebalancer: &mut Rebalancer, now: Millis| {
            rebalancer.choose(now, &model.pacer().backlogs(now), |_, _| true)
        };
        let [first] = &choose(&mut model, &mut rebalancer, 20 * SECOND)[..] else {
            panic!("the first move is a trial")
        };
        let mut pod = model.pod(first.pod.id.name.parse().unwrap());
        model.tell(News::PodGone(None, pod.id.clone()));
        rebalancer.moved(model.now - SECOND, first.clone());
        pod.id.uid = "new".into();
        if let Stage::Waiting { age, .. } = &mut pod.stage {
            *age = 0;
        }
        replacement(pod).into_iter().for_each(|pod| model.tell(News::Pod(None, pod.into())));
        choose(&mut model, &mut rebalancer, 26 * SECOND).len()
    };
    assert_eq!(moves_after(&|_| None), 2);
    assert_eq!(moves_after(&Some), 0);
    assert_eq!(moves_after(&|pod| Some(Pod { node: None, stage: Stage::Preparing, ..pod })), 0);
}
