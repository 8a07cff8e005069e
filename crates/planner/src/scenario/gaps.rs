//! What a scenario leaves out or assumes, in sentences.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;
use rampmeter_api::cluster::node::chooses_nodes;

use super::{Event, Refusal, Scenario};
use crate::placement::needs;
use crate::words::some_of;
use crate::{Inventory, Kind, Workload};

/// The labels and annotations that ask well-known webhooks for a sidecar.
const INJECTION_MARKS: [&str; 8] = [
    "istio-injection",
    "istio.io/rev",
    "sidecar.istio.io/inject",
    "linkerd.io/inject",
    "kuma.io/sidecar-injection",
    "consul.hashicorp.com/connect-inject",
    "vault.hashicorp.com/agent-inject",
    "dapr.io/enabled",
];

#[derive(Debug, Default)]
pub(crate) struct Gaps {
    /// With any of these there is no all-clear.
    pub doubts: Vec<String>,
    pub remarks: Vec<String>,
    /// See [`Inventory::not_planned`].
    pub not_planned: Vec<String>,
    /// Serving pods count with what they request, which is most likely too much.
    pub assumes_load: bool,
}

fn listed(words: &str, names: impl IntoIterator<Item = impl AsRef<str>>) -> Option<String> {
    let names: Vec<_> = names.into_iter().collect();
    (!names.is_empty()).then(|| format!("{words}: {}.", some_of(&names)))
}

fn awaits_sidecar(workload: &Workload, inventory: &Inventory) -> bool {
    let places =
        [Some(workload.pod.labels()), Some(workload.pod.annotations()), inventory.namespaces.get(&workload.namespace)];
    let mut marks = places.into_iter().flatten().flat_map(|own| INJECTION_MARKS.iter().filter_map(|key| own.get(*key)));
    workload.live.is_empty() && marks.next().is_some_and(|value| !matches!(value.as_str(), "false" | "disabled"))
}

fn needs_real_nodes(workload: &Workload, scenario: &Scenario) -> bool {
    let (spec, is_made_up) = (workload.spec(), scenario.machines[0].landing.is_none());
    let chooses = scenario.machines.len() > 1 && (chooses_nodes(spec) || spec.node_name.is_some());
    is_made_up && (chooses || needs::of(spec).iter().any(|(name, _)| needs::is_device(name)))
}

/// The pods that never start.
fn left_out(scenario: &Scenario) -> [Option<String>; 3] {
    let title = |service: &usize| &scenario.services[*service].title;
    let refused = |is_quota: bool| {
        let refused = scenario.refused.iter().filter(move |(_, (_, own))| matches!(own, Refusal::Quota(_)) == is_quota);
        refused.map(|(service, (pods, _))| format!("{pods} of {}", title(service)))
    };
    let unplaced = scenario.unplaced.iter().map(|(service, (pods, _))| format!("{pods} of {}", title(service)));
    [
        listed("That leaves out the pods that don't fit", unplaced),
        listed("That leaves out the pods that a ResourceQuota keeps out", refused(true)),
        listed("That leaves out the pods that a LimitRange keeps out", refused(false)),
    ]
}

impl Gaps {
    /// `workloads` has one for each of the scenario's services.
    pub(super) fn of(scenario: &Scenario, workloads: &[&Workload], inventory: &Inventory, assumes_load: bool) -> Self {
        let (is_wake, is_cron) = (scenario.event == Event::Wake, matches!(scenario.event, Event::Cron(_)));
        let mut nodes = BTreeMap::<_, Vec<_>>::new();
        let pods = scenario.pods.iter().filter(|pod| pod.starts && scenario.services[pod.service].is_shown);
        pods.for_each(|pod| nodes.entry(pod.service).or_default().push(pod.node));
        let starting = || nodes.keys().map(|&service| workloads[service]);
        let starting_where = |holds: &dyn Fn(&Workload) -> bool| {
            starting().filter(|own| holds(own)).map(Workload::title).collect::<Vec<_>>()
        };
        let shown = || inventory.workloads.iter().filter(|own| !own.is_left_out && inventory.shows(&own.namespace));
        let users = || shown().filter(|own| !own.is_stored || !inventory.is_system(&own.namespace));
        let of_kind = |kind: Kind| users().filter(move |own| own.kind == kind && !own.is_asleep).map(Workload::title);

        let bad_schedules = shown()
            .filter(|_| is_cron)
            .filter_map(|own| Some(format!("{} ({})", own.title(), own.schedule.as_ref()?.as_ref().err()?)));
        let not_planned: Vec<_> = inventory.not_planned.iter().cloned().chain(bad_schedules).collect();
        let failing = starting().filter_map(|own| {
            Some(format!("{} ({})", own.title(), own.live.iter().find_map(|replica| replica.trouble.as_ref())?))
        });
        let oversharing = nodes.iter().filter(|&(&service, nodes)| {
            let (own, apart) = (workloads[service], BTreeSet::from_iter(nodes).len());
            let mut shared = own.claims(0).into_iter().filter(|claim| own.claims(1).contains(claim));
            shared.any(|claim| inventory.volumes.is_overshared(&own.namespace, &claim, nodes.len(), apart))
        });
        let exempt = scenario
            .shown_services()
            .filter_map(|(own, _)| Some(format!("{} ({})", own.title, own.exemption.as_ref()?)));
        let is_scaled =
            |own: &&Workload| !own.kind.runs_to_its_end() && !matches!(own.kind, Kind::DaemonSet | Kind::Pod);
        let at_zero: Vec<_> = users().filter(is_scaled).filter(|own| is_wake && own.awake_replicas == 0).collect();
        // A few may be switched off for good. If most are at zero, it is night and their wake is what was asked about.
        let is_night = at_zero.len() > nodes.len();
        let at_zero =
            listed("At zero replicas, with nothing to say what they wake to", at_zero.iter().map(|own| own.title()));

        let doubts = [
            (!inventory.problems.is_empty()).then(|| "Some of the input could not be read, and is left out.".into()),
            listed("Left out, since you may not list them", &inventory.unread),
            listed("Not planned, though they look as if they make pods", &not_planned),
            listed("Misspelt or misplaced, and so without effect", &inventory.misspelt),
            listed("Planned as if they could start, though their pods are failing now", failing),
            listed(
                "Planned on any node, though they need certain nodes or devices, so give the real Nodes with -f",
                starting_where(&|own| needs_real_nodes(own, scenario)),
            ),
            listed(
                "Planned on any node, though they have resourceClaims",
                starting_where(&|own| own.spec().resource_claims.iter().flatten().next().is_some()),
            ),
            listed(
                "Their replicas share a volume that can't be mounted for them all",
                oversharing.map(|(&service, _)| workloads[service].title()),
            ),
            at_zero.clone().filter(|_| is_night),
        ];
        let remarks = [
            listed("rampmeter never paces these, and no StartPolicy reaches them", exempt),
            listed(
                "Planned without the sidecar that a webhook adds, since no pod shows it",
                starting_where(&|own| awaits_sidecar(own, inventory)),
            ),
            assumes_load
                .then(|| "Serving pods whose use is not measured count as using the CPU that they request.".into()),
            at_zero.filter(|_| !is_night),
            listed("Taken to be up already, though they start too in --event reboot", of_kind(Kind::DaemonSet))
                .filter(|_| is_wake),
            listed("Left out, since they run once", of_kind(Kind::Job)).filter(|_| is_wake),
            listed("Left out, but planned by --event cron", of_kind(Kind::CronJob)).filter(|_| !is_cron),
        ];
        let doubts = left_out(scenario).into_iter().chain(doubts).flatten().collect();
        Self { doubts, remarks: remarks.into_iter().flatten().collect(), not_planned, assumes_load }
    }
}
