//! Objects in any order to an inventory. As with `kubectl apply`, a later file's object replaces an earlier one's.

mod finish;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::{LimitRangeItem, Node, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::DeserializeGuard;
use rampmeter_api::crd::policy::{self, StartPolicy};
use rampmeter_api::crd::profile::StartProfile;
use rampmeter_api::crd::start_log::StartLogSpec;
use rampmeter_api::names::STARTUP_CPU;
use rampmeter_api::pod::parse_cost;
use rampmeter_api::pod::resources::{ResourceList, amount};
use rampmeter_api::quantity::Amount;
use rampmeter_core::{PodCounters, Policy};
use serde::Deserialize;
use serde_json::Value;

use super::admission::Admission;
use super::key::key;
use super::owners::{Name, owner};
use super::scalers::{SLEEP_SECRET_PREFIX, Scalers};
use super::{Inventory, Kind, Workload, makers, spelling};
use crate::Problem;
use crate::inventory::autoscaler::Autoscaler;
use crate::manifest::{self, refuse_template, typed, unknown_field};

const KNATIVE: &str = "serving.knative.dev/v1";
/// Everything that is listed in a cluster: its API version, kind and plural, and whether it has a namespace.
pub const KINDS: [(&str, &str, &str, bool); 25] = [
    ("v1", "Node", "nodes", false),
    ("v1", "Namespace", "namespaces", false),
    ("v1", "LimitRange", "limitranges", true),
    ("v1", "ResourceQuota", "resourcequotas", true),
    ("v1", "PersistentVolume", "persistentvolumes", false),
    ("v1", "PersistentVolumeClaim", "persistentvolumeclaims", true),
    ("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", false),
    ("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", false),
    ("rampmeter.dev/v1alpha1", "StartPolicy", "startpolicies", false),
    ("rampmeter.dev/v1alpha1", "StartProfile", "startprofiles", true),
    ("rampmeter.dev/v1alpha1", "StartLog", "startlogs", true),
    ("apps/v1", "Deployment", "deployments", true),
    ("apps/v1", "StatefulSet", "statefulsets", true),
    ("apps/v1", "DaemonSet", "daemonsets", true),
    ("apps/v1", "ReplicaSet", "replicasets", true),
    ("v1", "ReplicationController", "replicationcontrollers", true),
    ("argoproj.io/v1alpha1", "Rollout", "rollouts", true),
    ("apps.openshift.io/v1", "DeploymentConfig", "deploymentconfigs", true),
    (KNATIVE, "Service", "services", true),
    ("keda.sh/v1alpha1", "ScaledObject", "scaledobjects", true),
    ("batch/v1", "Job", "jobs", true),
    ("batch/v1", "CronJob", "cronjobs", true),
    ("v1", "Pod", "pods", true),
    ("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers", true),
    ("metrics.k8s.io/v1beta1", "PodMetrics", "pods", true),
];

struct Found {
    place: usize,
    origin: String,
    workload: Workload,
}

#[derive(Default)]
pub struct Reader {
    namespace: Option<String>,
    inventory: Inventory,
    objects: usize,
    objects_of_earlier_files: usize,
    workloads: BTreeMap<Name, Vec<Found>>,
    /// ReplicaSets and Jobs whose owner makes them, and so stands for them.
    owners: BTreeMap<Name, Name>,
    nodes: BTreeMap<String, Node>,
    limit_ranges: BTreeMap<(String, String), Vec<LimitRangeItem>>,
    policies: BTreeMap<String, Arc<Policy>>,
    admission: Admission,
    scalers: Scalers,
    scaled_objects: BTreeMap<(String, String), Autoscaler>,
    /// The workload whose template each of these Rollouts borrows.
    workload_refs: BTreeMap<Name, Name>,
    /// The titles of objects that are not read and may make pods, by kind, namespace and name.
    other_makers: BTreeMap<[String; 3], String>,
    /// The objects that own a workload of the input, in the same way.
    owning: BTreeSet<[String; 3]>,
    counters: BTreeMap<(String, String), PodCounters>,
    /// The millicores that pods use, by PodMetrics.
    loads: BTreeMap<(String, String), u64>,
    /// By namespace.
    start_logs: Vec<(String, StartLogSpec)>,
}

#[derive(Deserialize)]
struct ContainerMetrics {
    usage: ResourceList,
}

fn group(api_version: &str) -> &str {
    api_version.rsplit_once('/').map_or("", |(group, _)| group).trim_start_matches("extensions")
}

/// Other projects reuse these kinds' names in groups of their own.
fn is_known(kind: &str, api_version: Option<&str>) -> bool {
    let own_group = api_version.map_or("", group);
    let is_in = |known| own_group == group(known) || (own_group.is_empty() && known != KNATIVE);
    KINDS.iter().any(|&(known_version, known, ..)| known == kind && is_in(known_version))
}

impl Reader {
    /// With a `namespace`, objects of other namespaces are passed over, and those of none are put into it.
    pub fn new(namespace: Option<String>) -> Self {
        Self { namespace, ..Self::default() }
    }

    /// Other namespaces are read too, since their pods share the nodes. But only this one is told of.
    pub fn showing(namespace: Option<String>) -> Self {
        Self { inventory: Inventory { scope: namespace.clone(), ..Inventory::default() }, ..Self::new(namespace) }
    }

    pub fn refuse(&mut self, problem: Problem) {
        self.inventory.problems.push(problem);
    }

    pub fn read(&mut self, origin: &str, bytes: &[u8]) {
        self.objects_of_earlier_files = self.objects;
        manifest::read(bytes, |object| match object {
            Ok(object) => self.add(origin, object),
            Err(message) => self.refuse(Problem { origin: origin.into(), message }),
        });
    }

    pub fn is_empty(&self) -> bool {
        self.objects == 0 && self.inventory.problems.is_empty()
    }

    pub fn add(&mut self, origin: &str, mut object: Value) {
        self.objects += 1;
        let kind = object["kind"].as_str().unwrap_or_default().to_owned();
        let has_no_namespace = KINDS.iter().any(|&(_, known, _, is_namespaced)| known == kind && !is_namespaced);
        let namespace = object["metadata"]["namespace"].as_str().filter(|_| !has_no_namespace);
        let is_elsewhere = self.namespace.as_deref().zip(namespace).is_some_and(|(wanted, own)| wanted != own);
        if is_elsewhere && self.inventory.scope.is_none() {
            return;
        }
        let is_known = is_known(&kind, object["apiVersion"].as_str());
        let has_spec_to_check =
            Kind::named(&kind).is_some() || matches!(&*kind, "Service" | "HorizontalPodAutoscaler" | "ScaledObject");
        // What has been stored has passed the API server.
        if is_known && has_spec_to_check && !is_elsewhere && object["metadata"]["uid"].is_null() {
            let title = format!("{kind} {}", object["metadata"]["name"].as_str().unwrap_or_default());
            for fault in spelling::faults(&object) {
                self.inventory.notes.push(format!("{origin}: {title}: {fault}"));
                self.inventory.misspelt.push(format!("{} of {title}", fault.split(':').next().unwrap_or_default()));
            }
        }
        if is_known && !object["metadata"]["uid"].is_null() {
            self.drop_bad_costs(origin, &kind, &mut object);
        }
        let outcome = match is_known {
            true => typed(&mut object, "metadata").and_then(|metadata| self.take(origin, &kind, metadata, &mut object)),
            false => self.take_other(origin, &kind, &mut object),
        };
        if let Err(fault) = outcome {
            let [namespace, name] = ["namespace", "name"].map(|field| object["metadata"][field].as_str());
            let namespace = namespace.map(|namespace| format!("{namespace}/")).unwrap_or_default();
            let message = format!("{kind} {namespace}{}: {fault}", name.unwrap_or("with no name"));
            self.inventory.starts.is_partial |= kind == "StartLog";
            // A bad autoscaler gets only a note. Its minimum has been read by now, and the wake depends on nothing else
            // in it.
            if is_elsewhere || matches!(&*kind, "HorizontalPodAutoscaler" | "StartLog") {
                return self.inventory.notes.push(format!("{origin}: {message}. It is left out."));
            }
            self.refuse(Problem { origin: origin.into(), message });
        }
    }

    /// The controller ignores such an annotation too, and whoever plans a cluster may have no right to correct it.
    fn drop_bad_costs(&mut self, origin: &str, kind: &str, object: &mut Value) {
        let [namespace, name] =
            ["namespace", "name"].map(|field| object["metadata"][field].as_str().unwrap_or_default());
        let title = format!("{kind} {namespace}/{name}");
        for place in ["", "/spec/template", "/spec/jobTemplate/spec/template"] {
            let Some(Value::Object(annotations)) = object.pointer_mut(&format!("{place}/metadata/annotations")) else {
                continue;
            };
            if let Some(Err(error)) = annotations.get(STARTUP_CPU).and_then(Value::as_str).map(parse_cost) {
                annotations.remove(STARTUP_CPU);
                self.inventory.notes.push(format!("{origin}: {title}: {error}."));
            }
        }
    }

    pub fn add_policy(&mut self, policy: Arc<Policy>) {
        self.policies.insert(policy.name.to_string(), policy);
    }

    pub fn add_counters(&mut self, pods: Vec<PodCounters>) {
        self.counters.extend(pods.into_iter().map(|own| ((own.namespace.to_string(), own.name.to_string()), own)));
    }

    fn take_other(&mut self, origin: &str, kind: &str, object: &mut Value) -> Result<(), String> {
        let letters = kind.trim_matches(|c: char| !c.is_alphabetic());
        if let Some((_, meant, ..)) = KINDS
            .iter()
            .find(|(version, known, ..)| *version != KNATIVE && *known != kind && known.eq_ignore_ascii_case(letters))
        {
            return Err(format!("kind: it is {kind:?}, and must be spelt {meant}"));
        }
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (name, group) = (text(&object["metadata"]["name"]), group(&text(&object["apiVersion"])).to_owned());
        let stated = object["metadata"]["namespace"].as_str().map(String::from).or(self.namespace.clone());
        let namespace = stated.clone().unwrap_or_else(|| "default".into());
        match (kind, group.as_str()) {
            ("Kustomization", "" | "kustomize.config.k8s.io") => {
                return Err("it must be rendered: pipe `kubectl kustomize FOLDER` into `-f -`".into());
            }
            ("Template", "" | "template.openshift.io") => {
                let objects = makers::process(object, stated.as_deref())?;
                self.inventory
                    .notes
                    .push(format!("{origin}: the Template {name} is read with its parameters' defaults."));
                objects.into_iter().for_each(|object| self.add(&format!("{origin}: Template {name}"), object));
            }
            ("Secret", "") if name.starts_with(SLEEP_SECRET_PREFIX) => {
                self.scalers.add_sleep_secret(&namespace, object)?
            }
            _ if makers::may_make_pods(kind, &group, object) => {
                let title = format!("{kind}.{group} {namespace}/{name}").replace(". ", " ");
                self.other_makers.insert([kind.into(), namespace, name], title);
            }
            _ => {}
        }
        Ok(())
    }

    fn take(&mut self, origin: &str, kind: &str, mut metadata: ObjectMeta, object: &mut Value) -> Result<(), String> {
        let is_namespaced = KINDS.iter().any(|&(_, known, _, is_namespaced)| known == kind && is_namespaced);
        metadata.namespace = metadata.namespace.or(self.namespace.clone().filter(|_| is_namespaced));
        let (namespace, name) = key(&metadata);
        refuse_template("metadata.name", &name)?;
        if name.is_empty() {
            return Err("metadata.name: there is none".into());
        }
        let workload_kind = Kind::named(kind).or((kind == "Service").then_some(Kind::KnativeService));
        let owning = metadata
            .owner_references
            .iter()
            .flatten()
            .filter(|own| workload_kind.is_some() && Kind::named(&own.kind).is_none());
        self.owning.extend(owning.map(|own| [own.kind.clone(), namespace.clone(), own.name.clone()]));
        match (workload_kind, kind) {
            (Some(kind), _) => match owner(&metadata).filter(|_| kind != Kind::Pod) {
                Some(owner) => drop(self.owners.insert((kind, namespace, name), owner)),
                None => {
                    let stored = metadata.clone();
                    let workload = Workload::read(kind, metadata, object)?;
                    if kind == Kind::Pod && stored.creation_timestamp.is_some() {
                        self.inventory.starts.add_pod(&Pod { metadata: stored, ..workload.pod.clone() });
                    }
                    let lender = &object["spec"]["workloadRef"];
                    if let Some(lent_by) = lender["name"].as_str().filter(|_| kind == Kind::Rollout) {
                        let lender_kind = lender["kind"].as_str().and_then(Kind::named).unwrap_or(Kind::Deployment);
                        self.workload_refs.insert(
                            (kind, namespace.clone(), name.clone()),
                            (lender_kind, namespace.clone(), lent_by.into()),
                        );
                    }
                    let namesakes = self.workloads.entry((kind, namespace, name)).or_default();
                    // Two objects of one name in the same file are more likely a slip than an update, so both are
                    // counted.
                    namesakes.retain(|earlier| earlier.place > self.objects_of_earlier_files);
                    namesakes.push(Found { place: self.objects, origin: origin.into(), workload });
                }
            },
            (_, "Node") => {
                let node = Node { metadata, spec: typed(object, "spec")?, status: typed(object, "status")? };
                self.nodes.insert(name, node);
            }
            (_, "Namespace") => drop(self.inventory.namespaces.insert(name, metadata.labels.unwrap_or_default())),
            (_, "LimitRange") => drop(self.limit_ranges.insert((namespace, name), typed(object, "spec.limits")?)),
            (_, "ResourceQuota") => drop(self.inventory.quotas.insert((namespace, name), typed(object, "spec")?)),
            (_, "PersistentVolume") => self.inventory.volumes.add_volume(name, typed(object, "spec")?),
            (_, "PersistentVolumeClaim") => self.inventory.volumes.add_claim((namespace, name), typed(object, "spec")?),
            (_, "StartLog") => self.start_logs.push((namespace, typed(object, "spec")?)),
            (_, "RuntimeClass") => {
                self.admission.runtime_classes.insert(name, (typed(object, "overhead")?, typed(object, "scheduling")?));
            }
            (_, "PriorityClass") => {
                let value = object["value"].as_i64().and_then(|value| i32::try_from(value).ok());
                let value = value.ok_or("value: it must be a whole number")?;
                self.admission.priorities.insert(name, value);
                self.admission.default_priority =
                    (object["globalDefault"] == true).then_some(value).or(self.admission.default_priority);
            }
            (_, "ScaledObject") => {
                self.scalers.add_scaled_object(&metadata, object)?;
                self.scaled_objects.extend(Autoscaler::of_scaled_object(object)?.map(|own| ((namespace, name), own)));
            }
            (_, "HorizontalPodAutoscaler") => {
                self.scalers.add_autoscaler(&metadata, object)?;
                self.inventory.autoscalers.extend(Autoscaler::read(object)?.map(|own| ((namespace, name), own)));
            }
            (_, "StartProfile") => {
                let spec = typed::<Option<_>>(object, "spec")?.ok_or("spec: there is none")?;
                let (owner, learned) = StartProfile { metadata, spec }.learned();
                self.inventory.profiles.insert(owner, learned);
            }
            (_, "StartPolicy") => {
                let spec = typed(object, "spec")?;
                if let Some(field) = unknown_field(&object["spec"], &serde_json::json!(spec)) {
                    return Err(format!("spec{field}: there is no such field"));
                }
                let stored = DeserializeGuard(Ok(StartPolicy { metadata, spec, status: None }));
                self.add_policy(Arc::new(policy::compile(&stored).map_err(|error| error.to_string())?));
            }
            _ => {
                let containers: Vec<ContainerMetrics> = typed(object, "containers")?;
                let sum = |resource: &str, of: fn(Amount) -> u64| {
                    let amounts = containers.iter().filter_map(|own| amount(Some(&own.usage), resource));
                    amounts.map(of).reduce(u64::saturating_add)
                };
                self.loads.extend(sum("cpu", Amount::millis).map(|cpu| ((namespace.clone(), name.clone()), cpu)));
                self.inventory.usage.insert((namespace, name), sum("memory", Amount::units).unwrap_or(0));
            }
        }
        Ok(())
    }
}
