//! What would have made a wake shorter.

use std::collections::{BTreeMap, BTreeSet};

use rampmeter_api::crd::start_log::Seconds;
use rampmeter_api::eviction::rebalance::HOW_TO_ENABLE;
use rampmeter_api::names::{ENABLED, PACING};
use rampmeter_core::duration::text;
use rampmeter_core::rescue::Cause;
use rampmeter_core::{Millis, Reason, SECOND, Went};

use super::choice::label;
use super::summary::{Awaited, Summary, stages};
use super::{Wake, replay};
use crate::advise;
use crate::inventory::starts::Recorded;
use crate::words::{count, some_of};

/// A wait gets advice if it is at least this long, and at least this part of the wake.
const LONG: (Millis, f64) = (10 * SECOND, 0.25);
/// Within this factor of its floor, a wake is bound by the CPU.
const NEAR_FLOOR: f64 = 1.5;
/// The busiest node stands out if it has this many times the mean of the work.
const LOPSIDED: f64 = 1.5;
/// A pod that is held for this many seconds beside an idle node would have been Ready sooner there.
const WORTH_MOVING: i64 = 45;
const MOST_ON_WORKLOADS: usize = 5;

fn switch_on(wake: &Wake) -> Option<String> {
    let is_off =
        |own: &&Recorded| !own.start.pacing.can_hold() && label(wake.inventory, &own.namespace) != Some(ENABLED);
    let restarted =
        wake.starts().filter(is_off).filter(|own| wake.services.cause_of_restart(own) == Some(Cause::Probe));
    let namespaces = Vec::from_iter(restarted.map(|own| own.namespace.as_str()).collect::<BTreeSet<_>>());
    let helps = wake
        .replay
        .as_ref()
        .is_none_or(|replay| replay.outcome.restarts() < wake.starts().map(Recorded::restarts).sum());
    (helps && !namespaces.is_empty()).then(|| {
        let label = format!("kubectl label --overwrite namespace {} {PACING}={ENABLED}", namespaces.join(" "));
        format!("Probes killed unpaced pods. Pace them: `{label}`.")
    })
}

fn bring_controller(wake: &Wake) -> Option<String> {
    let alone = wake.starts().filter(|own| own.start.went == Some(Went::SelfPaced)).count();
    (alone > 0).then(|| {
        format!(
            "No controller answered {}, and pacing themselves is slower. Wake rampmeter's replicas first.",
            count(alone, "pod")
        )
    })
}

fn remedy(awaited: Awaited, reason: Option<Reason>) -> Option<String> {
    use Reason::*;
    Some(match (awaited, reason) {
        (Awaited::Node, _) => "for a node. Bring the nodes up before the workloads".into(),
        (Awaited::SetUp, _) => "to be set up. Look at their volumes, images and init containers".into(),
        (Awaited::Image, _) | (Awaited::Turn, Some(Image)) => {
            "for images. Pull them ahead, or from a nearer mirror".into()
        }
        (Awaited::Turn, Some(field @ (Rate | MaxStarting | MaxStartingRequests | Headroom | After | Spread))) => {
            format!("under a StartPolicy's {field}. Loosen that, if what it protects can take more")
        }
        _ => return None,
    })
}

fn long_waits(wake: &Wake) -> Vec<String> {
    let least = LONG.0.max((wake.took().unwrap_or(0) as f64 * LONG.1) as Millis);
    let mut waits = BTreeMap::<String, (usize, Millis)>::new();
    for own in wake.starts() {
        for (awaited, time) in stages(own, wake.now).into_iter().filter(|&(_, time)| time >= least) {
            if let Some(remedy) = remedy(awaited, own.start.held_for) {
                let (pods, longest) = waits.entry(remedy).or_default();
                (*pods, *longest) = (*pods + 1, time.max(*longest));
            }
        }
    }
    let sentence =
        |(remedy, (pods, longest))| format!("{} waited up to {} {remedy}.", count(pods, "pod"), text(longest));
    waits.into_iter().map(sentence).collect()
}

/// Pods were still held for their node's CPU long after another node, which would take them, had nothing left to start.
fn on_idle_nodes(wake: &Wake) -> Option<String> {
    let second = |own: &Recorded, after: Option<Seconds>| {
        own.start.began.as_second() + i64::from(after.unwrap_or(own.age(wake.now)))
    };
    let mut idle_since: BTreeMap<_, _> = wake
        .inventory
        .machines
        .iter()
        .map(|own| (&own.name, (own.created.map_or(0, |time| time.as_second()), own)))
        .collect();
    for own in wake.starts() {
        if let Some((since, _)) = own.start.node.as_ref().and_then(|node| idle_since.get_mut(node)) {
            *since = second(own, own.start.ready.or(own.start.ended)).max(*since);
        }
    }
    let mut idle: Vec<_> = idle_since.into_values().filter(|(_, node)| !node.is_cordoned).collect();
    idle.sort_by_key(|&(since, _)| since);
    let idle_node = |own: &Recorded| {
        let is_for_cpu = own.start.held_for.is_some_and(Reason::is_for_cpu);
        let workload = wake.services.workload(own).filter(|own| is_for_cpu && own.is_movable())?;
        let (held, released) =
            (second(own, Some(own.start.held?)), second(own, own.start.released.or(own.start.ended)));
        let mut in_time = idle.iter().take_while(|(since, _)| held.max(*since) + WORTH_MOVING <= released);
        Some(&in_time.find(|(_, node)| node.takes(workload.spec()))?.1.name)
    };
    let nodes: Vec<_> = wake.starts().filter_map(idle_node).collect();
    let is_asked_for = wake.inventory.policies.iter().any(|policy| policy.rebalance);
    let first = nodes.first().filter(|_| !is_asked_for)?;
    Some(format!("{} stayed held while {first} had nothing to start. {HOW_TO_ENABLE}", count(nodes.len(), "pod")))
}

fn on_workloads(wake: &Wake) -> Vec<String> {
    let Some(burst) = wake.bursts.iter().max_by_key(|burst| burst.len()) else { return Vec::new() };
    let advice = advise(&replay::scenario(burst, wake.inventory, &wake.services).0, &[]);
    advice.into_iter().take(MOST_ON_WORKLOADS).map(|own| own.message).collect()
}

fn on_cpu(wake: &Wake, summary: &Summary) -> Option<String> {
    let (took, floor) = (summary.all_ready_seconds?, summary.floor_seconds);
    let is_cpu_bound = floor.is_some_and(|floor| took as f64 <= floor as f64 * NEAR_FLOOR);
    if took * SECOND < LONG.0 {
        return None;
    }
    if !is_cpu_bound {
        let careful = wake.starts().filter(|own| own.start.held_for == Some(Reason::Patience)).count();
        return (careful > 0).then(|| {
            let remedy = "More patience, by the chart value longerProbes or minPatience in a StartPolicy, lets more start together.";
            format!("{} waited so that no start would miss its probes. {remedy}", count(careful, "pod"))
        });
    }
    let work = wake.work_by_node(wake.starts());
    let (busiest, &most) = work.iter().max_by_key(|&(_, work)| work)?;
    let mean = work.values().sum::<Millis>() / work.len() as Millis;
    if most as f64 >= mean as f64 * LOPSIDED {
        let (most, mean) = (text(most), text(mean));
        return Some(format!(
            "{busiest} had {most} of work, and the average node {mean}. Set steer in a StartPolicy to spread it."
        ));
    }
    let mut costs = wake.costly_starts();
    costs.sort_by(|a, b| (b.startup_cpu_seconds * b.pods as f64).total_cmp(&(a.startup_cpu_seconds * a.pods as f64)));
    let names: Vec<_> = costs.iter().take(3).map(|own| &own.workload).collect();
    Some(format!(
        "It was near its floor, so it takes more cores or cheaper starts. The most work was for {}.",
        some_of(&names)
    ))
}

pub(super) fn of(wake: &Wake, summary: &Summary) -> Vec<String> {
    let first = switch_on(wake).into_iter().chain(bring_controller(wake)).chain(on_idle_nodes(wake));
    first.chain(long_waits(wake)).chain(on_workloads(wake)).chain(on_cpu(wake, summary)).collect()
}
