//! `StartProfile`: what the controller has learned of one workload. The comments are the CRD's descriptions.

use k8s_openapi::api::core::v1::Pod;
use kube::CustomResource;
use rampmeter_core::{self as core, Basis, Learned, Millis, NEEDS_KEPT, SAMPLES_KEPT, Sample, TAILS_KEPT};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::pod::fingerprint;
use crate::pod::resources::cpu_share;
use crate::pod::workload::Owner;

/// A stored figure is cut down to this, which is as much as an annotation may declare.
const LONGEST: i64 = 3_600_000;
const LONGEST_NAME: usize = 253;

#[derive(CustomResource, JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "rampmeter.dev",
    version = "v1alpha1",
    kind = "StartProfile",
    namespaced,
    category = "rampmeter",
    doc = "What rampmeter has learned about one workload's starts. Delete it to have it learned afresh.",
    printcolumn = r#"{"name":"CPU","type":"string","jsonPath":".spec.summary.cpu"}"#,
    printcolumn = r#"{"name":"At most","type":"string","jsonPath":".spec.summary.cpuAtMost"}"#,
    printcolumn = r#"{"name":"Wait","type":"string","jsonPath":".spec.summary.wait"}"#,
    printcolumn = r#"{"name":"Cores","type":"string","jsonPath":".spec.summary.cores"}"#,
    printcolumn = r#"{"name":"Tail","type":"string","jsonPath":".spec.summary.tail"}"#,
    printcolumn = r#"{"name":"Confidence","type":"string","jsonPath":".spec.summary.confidence"}"#,
    printcolumn = r#"{"name":"Needs","type":"string","jsonPath":".spec.summary.needs"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct StartProfileSpec {
    /// The workload that it tells of, and is deleted with.
    pub workload: Owner,
    /// What the pods were like. For pods with other images, the profile is only a hint.
    pub version: Version,
    /// The most recent starts, newest first. All else is worked out from them.
    #[schemars(length(max = 32))]
    pub starts: Vec<Start>,
    /// What the most recent pods burnt after Ready, newest first.
    #[schemars(length(max = 32))]
    pub tails: Option<Vec<Tail>>,
    /// A start has idled until its probes killed it, and the next one came up. The workload's probes are then not lengthened.
    pub keeps_own_probes: Option<bool>,
    /// The workloads that turned Ready between this one's exits and its coming up. Its pods are held until they are up.
    #[schemars(length(max = 32))]
    pub needs: Option<Vec<Need>>,
    /// For people. It is never read back.
    pub summary: Option<Summary>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Version {
    /// Those of the app containers, without their registries.
    pub images: Vec<String>,
    /// The pod's CPU request.
    pub request_millicores: i64,
    /// The pod's CPU limit.
    pub limit_millicores: Option<i64>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Start {
    /// The least CPU time that it can have taken.
    pub least_cpu_ms: i64,
    /// The most. For a start that was killed it is an hour.
    pub most_cpu_ms: i64,
    /// The CPU time that it took, by the kubelet's counters.
    pub measured_cpu_ms: Option<i64>,
    /// Without counters: the CPU time that was there for it, which it may not have used. A start with neither figure is from an earlier release, and only a hint.
    pub offered_cpu_ms: Option<i64>,
    /// The time in which it waited before it began to compute.
    pub wait_ms: Option<i64>,
    /// The most that it can have waited in all.
    pub most_wait_ms: Option<i64>,
    /// The most CPU that it was seen to use at once.
    pub millicores: Option<i64>,
    /// The CPU that its node had for starts. A start that needs this for less than half a second gets no waiter.
    pub node_millicores: Option<i64>,
    /// The further CPU time that it used in its first 40 s of being Ready.
    pub after_ready_cpu_ms: Option<i64>,
    /// Its probes killed it.
    pub killed: Option<bool>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tail {
    /// The CPU time beyond what the pod used once it had settled.
    pub cpu_ms: i64,
    /// From Ready until it had settled.
    pub lasts_ms: i64,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Need {
    /// The first 16 hexadecimal digits of the SHA-256 of NAMESPACE/KIND/NAME.
    pub id: String,
    /// Such as StatefulSet/db, for people. It is left out for a workload of another namespace.
    pub workload: Option<String>,
    /// How long it last took from its first pod to its first Ready one.
    pub took_ms: i64,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// The CPU time that one start takes. Where that was not measured, a bound such as <=20s.
    pub cpu: String,
    /// The highest upper bound of its recent starts.
    pub cpu_at_most: String,
    /// The time that it spends waiting instead.
    pub wait: String,
    /// How many cores it can use, or - if that has not been seen.
    pub cores: String,
    /// The CPU time that it burns after Ready and for how long, or - if that has not been seen.
    pub tail: Option<String>,
    /// Low, Medium or High.
    pub confidence: String,
    /// The workloads that its pods wait for.
    pub needs: Option<String>,
}

impl Start {
    /// The first release inferred its figures, so they may be wrong.
    fn is_hint(&self) -> bool {
        self.measured_cpu_ms.is_none() && self.offered_cpu_ms.is_none()
    }
}

impl Need {
    fn owner(&self) -> Option<u64> {
        u64::from_str_radix(&self.id, 16).ok()
    }
}

impl Version {
    pub fn of(pod: &Pod) -> Option<Self> {
        let spec = pod.spec.as_ref()?;
        let (share, whole) = (cpu_share(spec), |millicores| i64::try_from(millicores).unwrap_or(i64::MAX));
        // A mirroring webhook gives a pod another registry than its template has.
        let images = spec.containers.iter().map(|app| app.image.as_deref()?.rsplit('/').next().map(String::from));
        Some(Self {
            images: images.map(Option::unwrap_or_default).collect(),
            request_millicores: whole(share.request_millicores),
            limit_millicores: share.limit_millicores.map(whole),
        })
    }

    /// The core's `Pod::workload`. A start's CPU time hardly depends on its request or limit, which a VPA or a boost changes.
    pub fn key(&self, owner: u64) -> u64 {
        fingerprint((owner, &self.images))
    }
}

fn seconds(millis: f64) -> String {
    format!("{}s", (millis / 100.0).round() / 10.0)
}

impl StartProfile {
    pub fn of(namespace: &str, workload: Owner, version: Version, profile: &core::Profile) -> Self {
        let start = |sample: &Sample| Start {
            least_cpu_ms: sample.least as i64,
            most_cpu_ms: sample.most as i64,
            measured_cpu_ms: if let Basis::Counters(cpu) = sample.basis { Some(cpu as i64) } else { None },
            offered_cpu_ms: if let Basis::WallTime(cpu) = sample.basis { Some(cpu as i64) } else { None },
            after_ready_cpu_ms: (sample.cpu_after > 0).then_some(sample.cpu_after as i64),
            wait_ms: (sample.wait > 0).then_some(sample.wait as i64),
            most_wait_ms: (sample.most_wait > 0).then_some(sample.most_wait as i64),
            millicores: sample.millicores.map(|millicores| millicores as i64),
            node_millicores: sample.node_millicores.map(|millicores| millicores as i64),
            killed: sample.was_killed.then_some(true),
        };
        let most = profile.samples.iter().filter(|own| !own.was_killed).map(|own| own.most as f64).reduce(f64::max);
        let least = profile.samples.iter().map(|own| own.least as f64).fold(0.0, f64::max);
        let summary =
            profile.cost().map(|cost| Summary {
                cpu: match most {
                    _ if cost.is_known() => seconds(cost.expected),
                    Some(most) => format!("<={}", seconds(most)),
                    None => format!(">={}", seconds(least)),
                },
                cpu_at_most: most.map_or("-".into(), seconds),
                wait: seconds(cost.wait),
                cores: cost.cores.map_or("-".into(), |cores| cores.to_string()),
                tail: Some(profile.tail().map_or("-".into(), |tail| {
                    format!("{} in {}", seconds(tail.cpu as f64), seconds(tail.lasts as f64))
                })),
                confidence: format!("{:?}", profile.confidence()),
                needs: Some("-".into()),
            });
        let (name, starts) = (Self::name_for(&workload), profile.samples.iter().map(start).collect());
        let tails = profile.tails.iter().map(|tail| Tail { cpu_ms: tail.cpu as i64, lasts_ms: tail.lasts as i64 });
        let tails = (!profile.tails.is_empty()).then(|| tails.collect());
        let keeps_own_probes = profile.relies_on_kill.then_some(true);
        let need =
            |own: &core::Need| Need { id: format!("{:016x}", own.owner), workload: None, took_ms: own.took as i64 };
        let needs = (!profile.needs.is_empty()).then(|| profile.needs.iter().map(need).collect());
        let spec = StartProfileSpec { workload, version, starts, tails, keeps_own_probes, needs, summary };
        let mut stored = Self::new(&name, spec);
        stored.metadata.namespace = Some(namespace.into());
        stored
    }

    /// `neighbour` gives the workload of this key, if it is in the profile's own namespace.
    pub fn name_needs(&mut self, neighbour: impl Fn(u64) -> Option<Owner>) {
        let mut names = Vec::new();
        for need in self.spec.needs.iter_mut().flatten() {
            let owner = need.owner().and_then(&neighbour);
            need.workload = owner.as_ref().map(|Owner { kind, name, .. }| format!("{kind}/{name}"));
            names.push(owner.map_or("(elsewhere)".into(), |owner| owner.name));
        }
        if let Some(summary) = self.spec.summary.as_mut().filter(|_| !names.is_empty()) {
            summary.needs = Some(names.join(","));
        }
    }

    pub fn name_for(workload: &Owner) -> String {
        let name: String =
            format!("{}-{}", workload.kind.to_lowercase(), workload.name).chars().take(LONGEST_NAME).collect();
        name.trim_end_matches(['-', '.']).into()
    }

    /// With the key of its owner.
    pub fn learned(&self) -> (u64, Learned) {
        let owner = self.spec.workload.key(self.metadata.namespace.as_deref().unwrap_or("default"));
        let sane = |figure: i64| figure.clamp(0, LONGEST) as Millis;
        let sample = |start: &Start| Sample {
            least: sane(start.least_cpu_ms),
            most: sane(start.most_cpu_ms.max(start.least_cpu_ms)),
            basis: match (start.measured_cpu_ms, start.offered_cpu_ms) {
                (Some(cpu), _) => Basis::Counters(sane(cpu)),
                (None, Some(cpu)) => Basis::WallTime(sane(cpu)),
                (None, None) => {
                    Basis::implying(sane(start.least_cpu_ms).midpoint(sane(start.most_cpu_ms.max(start.least_cpu_ms))))
                }
            },
            cpu_after: start.after_ready_cpu_ms.map_or(0, sane),
            wait: start.wait_ms.map_or(0, sane),
            most_wait: start.most_wait_ms.map_or(0, sane),
            millicores: start.millicores.or(start.is_hint().then_some(1000)).map(sane),
            node_millicores: start.node_millicores.map(sane),
            was_killed: start.killed == Some(true),
        };
        let tail = |tail: &Tail| core::Tail { cpu: sane(tail.cpu_ms), lasts: sane(tail.lasts_ms) };
        let need = |own: &Need| Some(core::Need { owner: own.owner()?, took: sane(own.took_ms) });
        let profile = core::Profile {
            samples: self.spec.starts.iter().take(SAMPLES_KEPT).map(sample).collect(),
            tails: self.spec.tails.iter().flatten().take(TAILS_KEPT).map(tail).collect(),
            needs: self.spec.needs.iter().flatten().filter_map(need).take(NEEDS_KEPT).collect(),
            relies_on_kill: self.spec.keeps_own_probes == Some(true),
        };
        // Hints count as the starts of some other version, which the first real start replaces.
        let workload = if self.spec.starts.iter().any(Start::is_hint) { owner } else { self.spec.version.key(owner) };
        (owner, Learned { workload, profile })
    }
}
