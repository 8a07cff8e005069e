//! Anything that makes pods, reduced to one pod and a count.

use std::sync::LazyLock;

use k8s_openapi::api::core::v1::{Pod, PodSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use rampmeter_api::eviction::rebalance::is_free_to_move;
use rampmeter_api::eviction::rescue::is_protected;
use rampmeter_api::pod::declared_cost;
use rampmeter_core::{Millis, SECOND};
use serde::Serialize;
use serde_json::Value;

use super::history::Observed;
use super::makers::knative_replicas;
use super::replica::Replica;
use super::scalers::{is_downscaled, original_replicas};
use super::volumes;
use crate::cron::Schedule;
use crate::manifest::typed;

/// The node selectors with which the downscalers, in Python and in Go, park a DaemonSet.
const PARKING_SELECTORS: [&str; 2] = ["kube-downscaler-non-existent", "downscaler/match-none"];
const USUAL_PROGRESS_DEADLINE_SECONDS: u32 = 600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Kind {
    Deployment,
    StatefulSet,
    ReplicaSet,
    ReplicationController,
    DaemonSet,
    Job,
    CronJob,
    Pod,
    Rollout,
    DeploymentConfig,
    KnativeService,
}

impl Kind {
    pub(super) fn named(name: &str) -> Option<Self> {
        use Kind::*;
        let all = [
            Deployment,
            StatefulSet,
            ReplicaSet,
            ReplicationController,
            DaemonSet,
            Job,
            CronJob,
            Pod,
            Rollout,
            DeploymentConfig,
        ];
        all.into_iter().find(|kind| kind.to_string() == name)
    }

    pub(crate) fn runs_to_its_end(self) -> bool {
        matches!(self, Self::Job | Self::CronJob)
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
    /// Its own count, or at zero the one before its sleep. A DaemonSet has one for each node of the input that takes it.
    pub replicas: u32,
    /// Once downscalers and autoscalers have had their say.
    pub awake_replicas: u32,
    /// It starts no pod: it is a Helm test, is suspended or has ended, or only lends its template to a Rollout.
    pub(crate) is_left_out: bool,
    /// That of a CronJob, or why it can't be read.
    pub(crate) schedule: Option<Result<Schedule, String>>,
    /// The `activeDeadlineSeconds` of a Job.
    pub(crate) job_deadline: Option<Millis>,
    /// Its Job has a deadline or a failure policy, so its pods are never held.
    pub(crate) is_exempt: bool,
    /// From the command line.
    pub(crate) stated_cost: Option<Millis>,
    /// From its running pods.
    pub(crate) observed: Option<Observed>,
    /// Its pods in the input, by their ordinals where they have any.
    pub(crate) live: Vec<Replica>,
    /// The names of a StatefulSet's `volumeClaimTemplates`.
    pub(super) claim_templates: Vec<String>,
    /// The rule of a LimitRange that keeps its pods from being created.
    pub(crate) refusal: Option<String>,
    /// It comes from a cluster.
    pub(crate) is_stored: bool,
    pub is_asleep: bool,
    /// The input has only its pods.
    pub is_implied: bool,
    /// Each pod is created when the one before it is Ready.
    pub(crate) is_ordered: bool,
    /// Only a Deployment or Rollout has one.
    pub(crate) progress_deadline: Option<Millis>,
    /// From an annotation on the workload itself, where the controller doesn't see it.
    pub(crate) misplaced_cost: Option<Millis>,
    /// As the API server would store it, under the workload's name.
    pub pod: Pod,
}

fn count(object: &mut Value, path: &str) -> Result<u32, String> {
    Ok(typed::<Option<u32>>(object, path)?.unwrap_or(1))
}

fn is_helm_test(metadata: &ObjectMeta) -> bool {
    let hooks = metadata.annotations.as_ref().and_then(|annotations| annotations.get("helm.sh/hook"));
    hooks.is_some_and(|hooks| hooks.split(',').all(|hook| hook.trim().starts_with("test")))
}

fn job_replicas(object: &mut Value, job: &str) -> Result<u32, String> {
    let completions = typed::<Option<u32>>(object, &format!("{job}.completions"))?;
    Ok(count(object, &format!("{job}.parallelism"))?.min(completions.unwrap_or(u32::MAX)))
}

impl Workload {
    pub(super) fn read(kind: Kind, metadata: ObjectMeta, object: &mut Value) -> Result<Self, String> {
        let (template, replicas) = match kind {
            Kind::Pod => ("", 1),
            Kind::DaemonSet => ("spec.template.", 0),
            Kind::Job => ("spec.template.", job_replicas(object, "spec")?),
            Kind::CronJob => ("spec.jobTemplate.spec.template.", job_replicas(object, "spec.jobTemplate.spec")?),
            Kind::KnativeService => ("spec.template.", knative_replicas(object)?),
            _ => ("spec.template.", count(object, "spec.replicas")?),
        };
        let mut spec: PodSpec = typed(object, &format!("{template}spec"))?;
        let parked = PARKING_SELECTORS.map(|key| spec.node_selector.as_mut().and_then(|own| own.remove(key)).is_some());
        let is_borrowed = kind == Kind::Rollout && object["spec"]["workloadRef"].is_object();
        if spec.containers.is_empty() && (replicas > 0 || kind == Kind::DaemonSet) && !is_borrowed {
            return Err(format!("{template}spec.containers: there is none"));
        }
        let (namespace, name) = super::key::key(&metadata);
        let own: ObjectMeta = typed(object, &format!("{template}metadata"))?;
        let owner =
            OwnerReference { kind: kind.to_string(), name: name.clone(), controller: Some(true), ..Default::default() };
        let pod = Pod {
            metadata: ObjectMeta {
                namespace: Some(namespace.clone()),
                name: Some(name.clone()),
                uid: Some(format!("{kind}/{name}")),
                owner_references: if kind == Kind::Pod { own.owner_references.clone() } else { Some(vec![owner]) },
                ..own
            },
            spec: Some(spec),
            status: if kind == Kind::Pod { typed(object, "status")? } else { None },
        };
        let cost =
            |pod, path| declared_cost(pod).map_err(|error| format!("{path}metadata.annotations: {}", error.fault()));
        let itself = Pod { metadata: metadata.clone(), ..Pod::default() };
        let misplaced_cost = if cost(&pod, template)?.is_none() { cost(&itself, "")? } else { None };
        let is_scaled = !matches!(kind, Kind::DaemonSet | Kind::Pod | Kind::Job | Kind::CronJob);
        let original = if is_scaled { original_replicas(&metadata)? } else { None };
        let job = if kind == Kind::CronJob { "spec.jobTemplate.spec" } else { "spec" };
        let job_deadline =
            typed::<Option<u32>>(object, &format!("{job}.activeDeadlineSeconds"))?.filter(|_| kind.runs_to_its_end());
        let has_failure_policy = object.pointer(&format!("/{}/podFailurePolicy", job.replace('.', "/"))).is_some();
        let schedule = |spec: &Value| {
            Schedule::read(spec["schedule"].as_str().unwrap_or_default(), spec["timeZone"].as_str().map(String::from))
        };
        let has_ended = kind == Kind::Job && !object["status"]["completionTime"].is_null();
        let deadline =
            typed::<Option<u32>>(object, "spec.progressDeadlineSeconds")?.unwrap_or(USUAL_PROGRESS_DEADLINE_SECONDS);
        let claim_templates = object["spec"]["volumeClaimTemplates"].as_array().into_iter().flatten();
        Ok(Self {
            claim_templates: claim_templates.filter_map(|own| Some(own["metadata"]["name"].as_str()?.into())).collect(),
            live: Vec::new(),
            refusal: None,
            is_stored: metadata.uid.is_some(),
            progress_deadline: matches!(kind, Kind::Deployment | Kind::Rollout)
                .then_some(Millis::from(deadline) * SECOND),
            kind,
            namespace,
            name,
            replicas: original.filter(|_| replicas == 0).unwrap_or(replicas),
            awake_replicas: original.unwrap_or(0).max(replicas),
            is_asleep: (original.is_some() && replicas == 0) || parked.contains(&true),
            is_left_out: is_helm_test(&metadata)
                || has_ended
                || (object["spec"]["suspend"] == true && !is_downscaled(&metadata)),
            schedule: (kind == Kind::CronJob).then(|| schedule(&object["spec"])),
            job_deadline: job_deadline.map(|seconds| Millis::from(seconds) * SECOND),
            is_exempt: job_deadline.is_some() || has_failure_policy,
            stated_cost: None,
            observed: None,
            is_implied: false,
            misplaced_cost,
            is_ordered: kind == Kind::StatefulSet && object["spec"]["podManagementPolicy"] != "Parallel",
            pod,
        })
    }

    pub fn spec(&self) -> &PodSpec {
        static EMPTY: LazyLock<PodSpec> = LazyLock::new(PodSpec::default);
        self.pod.spec.as_ref().unwrap_or(&EMPTY)
    }

    /// The names of one replica's PersistentVolumeClaims.
    pub(crate) fn claims(&self, replica: usize) -> Vec<String> {
        let own = self.claim_templates.iter().map(|template| format!("{template}-{}-{replica}", self.name));
        let of_live = self.live.get(replica).map(|live| live.claims.clone()).filter(|claims| !claims.is_empty());
        of_live.unwrap_or_else(|| volumes::claims(self.spec()).into_iter().chain(own).collect())
    }

    /// Whether its held pods could be moved.
    pub(crate) fn is_movable(&self) -> bool {
        let is_replaced = !self.kind.runs_to_its_end() && !matches!(self.kind, Kind::Pod | Kind::DaemonSet);
        is_replaced && self.claims(0).is_empty() && !is_protected(&self.pod) && is_free_to_move(self.spec())
    }

    /// The CPU that a Ready replica uses, where that has been measured.
    pub(crate) fn serving_millicores(&self) -> Option<u64> {
        let measured = self.live.iter().filter_map(|own| own.millicores);
        measured.clone().sum::<u64>().checked_div(measured.count() as u64)
    }

    pub fn title(&self) -> String {
        format!("{} {}/{}", self.kind, self.namespace, self.name)
    }
}
