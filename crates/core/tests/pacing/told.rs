//! What held pods' tickets tell of their waits.

use rampmeter_core::{Gate, MINUTE, Millis, News, Pacer, Pod, Reason, SECOND, Stage, Told};

use crate::across_nodes::cluster;
use crate::by_hand::ByHand;
use crate::fleets::fleet;
use crate::model::{Model, NODE, Service};
use crate::policies::rate;

fn told(pod: &Pod) -> Option<Told> {
    let Stage::Waiting { age, .. } = pod.stage else { return None };
    Some(Told::of(pod.ticket.as_ref(), age)).filter(|_| pod.ticket.as_ref().is_some_and(|own| !own.may_let_go()))
}

/// Asks about every held pod once a second. Returns how often it asked, got a time, and got a good one.
fn ask_throughout(model: &mut Model) -> [usize; 3] {
    let (pods, mut counts) = (rampmeter_sim::Model::ready_times(model).count(), [0; 3]);
    let mut answers: Vec<Vec<(Millis, Millis)>> = vec![Vec::new(); pods];
    while !model.all_ready() {
        let next = model.now + SECOND;
        model.run_until(next, |_| false);
        for (number, answers) in answers.iter_mut().enumerate() {
            let Some(pod) = model.try_pod(number) else { continue };
            if let Some(told) = told(&pod) {
                counts[0] += 1;
                answers.extend(told.goes_in.map(|time| (next, time)));
            } else if !matches!(pod.stage, Stage::Waiting { .. }) {
                for (asked, time) in answers.drain(..) {
                    let (less, more) = (time.min(next - asked), time.max(next - asked));
                    counts[1] += 1;
                    counts[2] += usize::from(more <= 2 * less || more <= less + 10 * SECOND);
                }
            }
        }
    }
    counts
}

#[test]
fn nine_estimates_in_ten_are_within_a_factor_of_two_or_ten_seconds() {
    let one_core = ["morning", "legacy", "mixed", "tiny", "tails", "cold", "heavy-images", "singles"];
    let mut sums = [[0; 3]; 2];
    for name in one_core.into_iter().chain(["office", "narrow", "late", "estate"]) {
        for seed in 0..3 {
            let mut model = fleet(name, seed);
            let wakes = [ask_throughout(&mut model), ask_throughout(&mut model.again())];
            println!("{name}: {wakes:?}");
            sums.iter_mut().flatten().zip(wakes.concat()).for_each(|(sum, count)| *sum += count);
        }
    }
    assert!(sums.iter().all(|[_, given, good]| 10 * good >= 9 * given), "{sums:?}");
    assert!(3 * sums[1][1] > 2 * sums[1][0], "a learned wake gives times: {sums:?}");
}

#[test]
fn no_time_is_given_behind_starts_of_unknown_cost() {
    let mut model = Model::new(1, &[Service::new(8, 100 * SECOND, 10 * MINUTE)], 0);
    model.run_until(30 * SECOND, |_| false);
    let last = told(&model.pod(7)).unwrap();
    assert_eq!((last.reason, last.goes_in), (Reason::Busy, None));
}

#[test]
fn a_reader_of_the_pod_alone_gets_the_policy_and_its_time_within_seconds() {
    for is_gated in [false, true] {
        let mut model =
            Model::new(4, &[Service::new(3, SECOND, MINUTE)], 0).under([cluster(rate(1, 5 * MINUTE))]).with(|own| {
                let pod = &mut own.services[0].pod;
                if is_gated {
                    (pod.gate, pod.has_waiter) = (Gate::Closed { age_seconds: 0, is_last: true }, false);
                }
            });
        model.run_until(8 * SECOND, |_| false);
        let mut onlooker = Pacer::default();
        onlooker.set_node(MINUTE, NODE, 4000, true);
        onlooker.show(MINUTE, model.pod(2));
        onlooker.hear(MINUTE, News::EndList);
        let queue = if is_gated { onlooker.gated(MINUTE) } else { onlooker.outlook(MINUTE).remove(0).queue };
        let Told { reason, policy, cause, goes_in } = &queue[0].told;
        assert_eq!((*reason, policy.as_deref()), (Reason::Rate, Some("all")), "{cause}");
        assert!((4 * MINUTE..11 * MINUTE).contains(&goes_in.unwrap()), "{goes_in:?}");
    }
}
