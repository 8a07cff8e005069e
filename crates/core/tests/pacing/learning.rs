//! What is remembered from one wake to the next.

use rampmeter_core::{
    Basis, Confidence, ContainerCounter, Counter, Learned, MINUTE, Millis, News, Pacer, Pod, PodCounters, Profile,
    Reading, SECOND, Sample, Stage, Tail,
};

use crate::by_hand::ByHand;
use crate::model::{Model, NODE, Service};

/// One replica each, so that nothing is learned within a wake.
fn singles() -> Vec<Service> {
    [500, 1000, 2000, 4000].repeat(4).into_iter().map(|cost| Service::new(1, cost, 20 * SECOND)).collect()
}

fn wake(fleet: &[Service], known: &[(u64, Millis, Learned)], version: u64) -> Model {
    let mut model = Model::new(1, fleet, 1);
    for index in 0..fleet.len() {
        model.edit(index, |pod| (pod.owner, pod.workload) = (Some(index as u64), index as u64 + 100 * version));
    }
    known.iter().for_each(|(owner, _, learned)| model.tell(News::Profile(*owner, Some(learned.clone()))));
    assert!(model.run_until(10 * MINUTE, Model::all_ready));
    let now = model.now;
    model.run_until(now + MINUTE, |_| false);
    assert_eq!(model.restarts(), 0);
    model
}

#[test]
fn the_second_wake_has_pods_ready_sooner_and_a_new_version_is_treated_with_care() {
    let mut first = wake(&singles(), &[], 0);
    let known = first.pacer().unstored_profiles(0);
    assert_eq!(known.len(), singles().len());
    let waited = |model: &Model| model.ready_times().iter().sum::<Millis>();
    assert!(waited(&wake(&singles(), &known, 0)) < waited(&first) * 9 / 10);

    let doubled: Vec<_> = singles().into_iter().map(|own| Service { cost: 2 * own.cost, ..own }).collect();
    let relearned = wake(&doubled, &known, 1).pacer().unstored_profiles(0);
    assert!(relearned.iter().all(|(.., learned)| learned.workload >= 100 && learned.profile.samples.len() == 1));
}

#[test]
fn a_profile_goes_with_the_stored_one_and_does_not_linger_if_it_is_never_stored() {
    let mut model = wake(&singles()[..2], &[], 0);
    model.dismantle();
    let (owner, _, learned) = model.pacer().unstored_profiles(0).remove(0);
    model.tell(News::Profile(owner, Some(learned)));
    assert_eq!(model.pacer().unstored_profiles(0).len(), 1);
    assert!(model.pacer().unstored_profiles(60 * MINUTE).is_empty() && !model.pacer().is_empty());
    model.tell(News::Profile(owner, None));
    assert!(model.pacer().is_empty());
}

#[test]
fn an_absurd_counter_poisons_no_profile() {
    let absurd = [(10, 24 * 60 * MINUTE), (60 * MINUTE, 9 * SECOND)];
    for (cpu, after) in absurd {
        let mut model = Model::new(1, &[Service::new(1, 20 * SECOND, MINUTE)], 0);
        model.run_until(10 * SECOND, |_| false);
        let pod = model.pod(0);
        let (now, began) = (model.now, pod.began_on_node.unwrap());
        let counter = Counter { cpu, at: began + after };
        let app = ContainerCounter { name: "app".into(), created: Some(began), counter };
        let (namespace, name) = ((*pod.id.namespace).into(), (*pod.id.name).into());
        let counters = PodCounters { namespace, name, pod: None, containers: vec![app] };
        model.pacer().hear(now, News::KubeletRead(NODE.into(), vec![counters]));
        assert!(model.run_until(MINUTE, Model::all_ready));
        let sample = model.again().profile(0).samples[0];
        assert!(
            sample.is_measured() && sample.least <= 20_100 && (20_000..24_000).contains(&sample.most),
            "{sample:?}"
        );
    }
}

fn measured(cpu: Millis) -> Sample {
    Sample::new(Basis::Counters(cpu), 0, cpu)
}

fn stored(samples: &[Sample], tails: &[Tail]) -> Learned {
    Learned {
        workload: 0,
        profile: Profile { samples: samples.to_vec(), tails: tails.to_vec(), relies_on_kill: false, needs: Vec::new() },
    }
}

fn unstored(pacer: &mut Pacer, now: Millis) -> Option<Profile> {
    pacer.unstored_profiles(now).pop().map(|(.., learned)| learned.profile)
}

/// A replica of the first service, as the cluster would show it.
fn replica(index: usize, stage: Stage) -> Pod {
    Pod { stage, ..Model::new(1, &[Service::new(4, SECOND, MINUTE)], 0).pod(index) }
}

/// It knows of one node, and has read no kubelet.
fn onlooker(cores: u64) -> Pacer {
    let mut pacer = Pacer::default();
    pacer.set_node(0, NODE, cores * 1000, true);
    pacer.hear(0, News::EndList);
    pacer
}

/// The replica begins at `began`, and is Ready 5 s later.
fn show_start(pacer: &mut Pacer, index: usize, began: Millis) {
    let running = |age, ready_after| Stage::Running { run: 0, age, ready_after };
    let took = 5 * SECOND;
    for (after, stage) in [(0, Stage::Launching), (0, running(0, None)), (took, running(took, Some(took)))] {
        pacer.show(began + after, replica(index, stage));
    }
}

#[test]
fn an_annotation_gives_way_to_measured_starts_only_if_it_is_far_from_them() {
    let timed = Sample::new(Basis::WallTime(11 * SECOND), 0, 12 * SECOND);
    let killed = Sample { least: 50 * SECOND, most: 60 * MINUTE, was_killed: true, ..measured(50 * SECOND) };
    let cases: [(Millis, &[Sample], Millis); 8] = [
        (3600, &[measured(10 * SECOND)], 10),
        (1, &[measured(10 * SECOND)], 10),
        (15, &[measured(10 * SECOND)], 15),
        // A claim that no counter has borne out is cut to the pod's own patience.
        (3600, &[], 59),
        (3600, &[timed], 9),
        (1, &[timed], 1),
        (1, &[killed], 50),
        (3600, &[killed], 59),
    ];
    for (declared, samples, wanted) in cases {
        let mut pacer = onlooker(1);
        pacer.hear(0, News::Profile(0, Some(stored(samples, &[]))));
        let pod = Pod { declared_cost: Some(declared * SECOND), ..replica(0, Stage::Waiting { run: 0, age: 0 }) };
        pacer.show(0, pod);
        pacer.hear(0, News::KubeletRead(NODE.into(), vec![]));
        // A pod that is still being set up comes after the whole of that start.
        pacer.show(0, Pod { waiter_is_first: false, ..replica(1, Stage::Preparing) });
        let cost = pacer.outlook(0)[0].queue[1].hold.expected / SECOND;
        assert!((wanted..wanted + 2).contains(&cost), "{declared} s beside {samples:?} gave {cost} s");
    }
}

#[test]
fn a_deleted_profile_is_learned_afresh_whenever_it_goes() {
    for deleted in (10..70).step_by(5).map(|seconds| seconds * SECOND) {
        let (old, tail) = (measured(3333), Tail { cpu: 777, lasts: 77 * SECOND });
        let mut model = Model::new(1, &[Service::new(6, 4 * SECOND, MINUTE)], 0)
            .with(|own| own.profiles.extend([(0, stored(&[old; 7], &[tail; 3]))]));
        model.run_until(deleted, |_| false);
        model.tell(News::Profile(0, None));
        model.run_until(3 * MINUTE, |_| false);
        let Some(profile) = unstored(model.pacer(), 3 * MINUTE) else { continue };
        assert!(!profile.samples.contains(&old) && !profile.tails.contains(&tail), "at {deleted}: {profile:?}");
        assert!(!profile.samples.is_empty(), "at {deleted}: {profile:?}");
    }
}

#[test]
fn a_standby_forgets_a_deleted_profile_too() {
    let mut standby = onlooker(1);
    standby.hear(0, News::Profile(0, Some(stored(&[measured(3000); 7], &[]))));
    show_start(&mut standby, 0, 0);
    standby.hear(0, News::Profile(0, None));
    show_start(&mut standby, 1, MINUTE);
    let profile = unstored(&mut standby, 2 * MINUTE).unwrap();
    assert_eq!((profile.samples.len(), profile.confidence()), (1, Confidence::Low));
}

#[test]
fn a_change_of_leader_keeps_the_learned_tails() {
    let timed = Sample::new(Basis::WallTime(4000), 0, 7000);
    let tails = [Tail { cpu: 20 * SECOND, lasts: 40 * SECOND }];
    for sample in [timed, measured(3000)] {
        let mut standby = onlooker(1);
        show_start(&mut standby, 0, 0);
        standby.hear(0, News::Profile(0, Some(stored(&[sample], &tails))));
        // It takes over once the tail has passed, and sees only what the pod has settled at.
        for ended in (2 * MINUTE..3 * MINUTE).step_by(15_000) {
            let reading = Reading { ended, window: 15 * SECOND, millicores: 0 };
            standby.hear(ended, News::PodMeasured(replica(0, Stage::Launching).id, reading));
        }
        let written = unstored(&mut standby, 11 * MINUTE);
        assert!(written.as_ref().is_none_or(|profile| profile.tails == tails), "{written:?}");
    }
}
