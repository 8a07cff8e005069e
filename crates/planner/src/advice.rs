//! What would help. Each piece of advice is given once, with the workloads that it concerns.

use std::collections::BTreeMap;

use rampmeter_core::{MINUTE, Millis, SECOND};
use serde::Serialize;

use crate::duration::text;
use crate::placement::Obstacle;
use crate::scenario::Refusal;
use crate::service::Service;
use crate::words::{count, some_of};
use crate::{Event, Outcome, Scenario, Strategy};

/// A CPU limit gets advice if it makes a start this many times as long, and longer by at least this much.
const NOTABLE_SLOWDOWN: (u64, Millis) = (2, 5 * SECOND);
const HELM_TIMEOUT: Millis = 5 * MINUTE;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Topic {
    DoesNotFit,
    OverQuota,
    ImpatientProbe,
    SeveralCores,
    JobDeadline,
    SlowLimit,
    ProgressDeadline,
    LongWait,
}

#[derive(Clone, Debug, Serialize)]
pub struct Advice {
    pub topic: Topic,
    /// The first of `workloads`.
    pub workload: Option<String>,
    pub workloads: Vec<String>,
    pub message: String,
}

/// Advice for one workload.
struct Point<'a> {
    topic: Topic,
    trouble: &'static str,
    remedy: String,
    service: &'a Service,
    /// Its own figures.
    detail: String,
}

/// The gravest first.
fn gather<'a>(points: impl Iterator<Item = Point<'a>>) -> Vec<Advice> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for Point { topic, trouble, remedy, service, detail } in points {
        let is_guess = service.source.is_guess() && topic > Topic::OverQuota;
        let words = format!("{} ({detail}{})", service.title, if is_guess { ", by a guess" } else { "" });
        groups.entry((topic, trouble, remedy)).or_default().push((service.title.clone(), words));
    }
    let advice = |((topic, trouble, remedy), group): (_, Vec<_>)| {
        let (workloads, details): (Vec<String>, Vec<String>) = group.into_iter().unzip();
        Advice {
            topic,
            workload: workloads.first().cloned(),
            workloads,
            message: format!("{trouble}: {}. {remedy}", some_of(&details)),
        }
    };
    groups.into_iter().map(advice).collect()
}

fn left_out(scenario: &Scenario) -> impl Iterator<Item = Point<'_>> {
    let unplaced = scenario.unplaced.iter().map(|(&index, (pods, obstacle))| {
        let service = &scenario.services[index];
        let (cpu, memory) = (service.pod.requests.millicores, service.pod.requests.bytes.div_ceil(1 << 20));
        let (trouble, remedy) = match obstacle {
            Some(Obstacle::AntiAffinity) => (
                "Pods stay Pending, since a required anti-affinity keeps them off the nodes that have room",
                "Add nodes, or make it a preference.",
            ),
            Some(Obstacle::Affinity) => (
                "Pods stay Pending, since no node with room has the pods that their required affinity asks for",
                "Put those pods into the input, or make it a preference.",
            ),
            Some(Obstacle::Spread) => (
                "Pods stay Pending, since a topology spread constraint keeps them off the nodes that have room",
                "Add nodes, or make it ScheduleAnyway.",
            ),
            Some(Obstacle::Volume) => (
                "Pods stay Pending, since their volumes are not on the nodes that have room",
                "They start once a node that has their volume takes them.",
            ),
            Some(Obstacle::Resource(_)) => {
                ("Pods stay Pending, since no node has what they need left", "Add nodes that have it.")
            }
            None => (
                "Pods don't fit on any node that they may use, and stay Pending",
                "Add nodes, lower the requests, or check selectors and taints.",
            ),
        };
        let detail = match obstacle {
            Some(Obstacle::Resource(name)) => format!("{}, for {name}", count(*pods as usize, "pod")),
            _ => format!("{}, at {cpu}m and {memory}Mi each", count(*pods as usize, "pod")),
        };
        Point { topic: Topic::DoesNotFit, trouble, remedy: remedy.into(), service, detail }
    });
    unplaced.chain(scenario.refused.iter().map(|(&index, (pods, refusal))| {
        let (trouble, remedy, rule) = match refusal {
            Refusal::Quota(name) => (
                "A ResourceQuota keeps pods from being created",
                "Raise the quota, or state the requests and limits that it counts.",
                name,
            ),
            Refusal::LimitRange(rule) => {
                ("A LimitRange keeps pods from being created", "Bring their requests and limits within it.", rule)
            }
        };
        let (service, detail) = (&scenario.services[index], format!("{}, by {rule}", count(*pods as usize, "pod")));
        Point { topic: Topic::OverQuota, trouble, remedy: remedy.into(), service, detail }
    }))
}

/// What a boost could do for a start that is killed even alone.
fn boost_remedy(scenario: &Scenario, service: &Service, node_millicores: u64) -> Option<String> {
    let would_do = !service.is_too_slow_alone(service.possible_boost, node_millicores.min(service.start.millicores));
    match (service.boost.withheld, service.possible_boost.withheld) {
        _ if matches!(scenario.event, Event::Reboot(_)) => service
            .boost
            .millicores
            .map(|_| " A boost works once, so after a reboot it takes `rampmeter rescue`.".into()),
        (Some(why), _) => Some(format!(" The boost falls short, because {}. {}", why.cause(), why.remedy())),
        _ if would_do && service.boost.millicores.is_some() => Some(" A higher boost.cpu would also do.".into()),
        _ if would_do => Some(" So would `boost: {}` there, which raises the CPU limit for the start.".into()),
        (_, why) => why.map(|why| format!(" A boost would fall short, because {}.", why.cause())),
    }
}

fn alone<'a>(scenario: &Scenario, service: &'a Service, node_millicores: u64) -> [Option<Point<'a>>; 3] {
    let (boost, is_paced) = (scenario.boost_of(service), service.exemption.is_none());
    let point = |topic, trouble, node_millicores: u64| {
        let (takes, patience) = (text(service.time_alone(boost, node_millicores)), service.paced_probes.patience()?);
        let lengthened = service.probes.patience().filter(|&own| own < patience);
        let lengthened = lengthened.map(|own| format!(" (lengthened from {})", text(own))).unwrap_or_default();
        let by_policy = boost_remedy(scenario, service, node_millicores).filter(|_| topic == Topic::ImpatientProbe);
        let remedy = match is_paced {
            true => format!(
                "A longer startup probe would cure that, or minPatience in a StartPolicy.{}",
                by_policy.unwrap_or_default()
            ),
            false => "A longer startup probe would cure that.".into(),
        };
        Some(Point {
            topic,
            trouble,
            remedy,
            service,
            detail: format!("takes {takes}, killed after {}{lengthened}", text(patience)),
        })
    };
    let impatient = (service.is_too_slow_alone(boost, node_millicores))
        .then(|| point(Topic::ImpatientProbe, "Probes kill a start even when it runs alone", node_millicores));
    let threaded = (service.needs_threads(boost, node_millicores))
        .then(|| point(Topic::SeveralCores, "Probes kill a start unless it uses several cores at once", 1000));
    let (alone, unlimited) = (
        service.start.time_on(service.millicores_with(boost).min(node_millicores)),
        service.start.time_on(node_millicores),
    );
    let (factor, loss) = NOTABLE_SLOWDOWN;
    let is_slowed = alone >= factor * unlimited && alone >= unlimited + loss && boost.millicores.is_none();
    let slowed = service.pod.share.limit_millicores.filter(|_| is_slowed).map(|limit| Point {
        topic: Topic::SlowLimit,
        trouble: "A CPU limit stretches a start",
        remedy: if is_paced { "Raise it, remove it, or boost the start." } else { "Raise it or remove it." }.into(),
        service,
        detail: format!("from {} to {} under {limit}m", text(unlimited), text(alone)),
    });
    [impatient.flatten(), threaded.flatten(), slowed]
}

/// A Deployment's deadline runs from the last time that one of its pods turned Ready.
fn progress_deadline(service: &Service, mut ready_times: Vec<Millis>) -> Option<Point<'_>> {
    ready_times.push(0);
    ready_times.sort_unstable();
    let longest = ready_times.windows(2).map(|pair| pair[1] - pair[0]).max()?;
    let deadline = service.progress_deadline.filter(|&deadline| deadline < longest)?;
    Some(Point {
        topic: Topic::ProgressDeadline,
        trouble: "A rollout or first install during such a wake would outlast its progressDeadlineSeconds",
        remedy: "Raise the deadline, or give the pods a higher priority.".into(),
        service,
        detail: format!("no pod turns Ready for {}, against {}", text(longest), text(deadline)),
    })
}

/// The deadlines that a paced wake outlasts.
pub fn long_waits(scenario: &Scenario, paced: &Outcome) -> Vec<Advice> {
    let mut ready_times = BTreeMap::<_, Vec<_>>::new();
    paced.traces.iter().for_each(|trace| ready_times.entry(trace.service).or_default().extend(trace.ready_at));
    let is_cron = matches!(scenario.event, Event::Cron(_));
    let helm = paced.all_ready().filter(|&time| time > HELM_TIMEOUT && !is_cron).map(|time| {
        let message =
            format!("The last pod takes {}, so give `helm --wait` a longer --timeout than its 5m.", text(time));
        Advice { topic: Topic::LongWait, workload: None, workloads: Vec::new(), message }
    });
    let deadlines =
        ready_times.into_iter().filter_map(|(index, times)| progress_deadline(&scenario.services[index], times));
    gather(deadlines).into_iter().chain(helm).collect()
}

fn job_deadlines<'a>(scenario: &'a Scenario, outcome: &Outcome) -> impl Iterator<Item = Point<'a>> + use<'a> {
    let late = outcome.traces.iter().filter(|trace| scenario.misses_deadline(trace, outcome));
    let late: BTreeMap<_, _> = late.map(|trace| (trace.service, &scenario.services[trace.service])).collect();
    late.into_values().map(|service| Point {
        topic: Topic::JobDeadline,
        trouble: "Jobs run into their activeDeadlineSeconds",
        remedy: "rampmeter never holds a Job that has a deadline. Move the schedules apart, or raise the deadline."
            .into(),
        service,
        detail: text(service.deadline.unwrap_or(0)),
    })
}

/// The gravest first.
pub fn advise(scenario: &Scenario, outcomes: &[&Outcome]) -> Vec<Advice> {
    let alone = scenario.shown_services().flat_map(|(service, node)| alone(scenario, service, node)).flatten();
    let late = outcomes.iter().take(1).flat_map(|outcome| job_deadlines(scenario, outcome));
    let mut advice = gather(left_out(scenario).chain(alone).chain(late));
    let paced = outcomes.iter().filter(|outcome| outcome.strategy == Strategy::Rampmeter);
    advice.extend(paced.take(1).flat_map(|paced| long_waits(scenario, paced)));
    advice
}
