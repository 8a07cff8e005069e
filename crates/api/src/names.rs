//! The names that users, charts and live pods depend on.

/// A label: [`ENABLED`] or [`OBSERVE`] on a namespace, [`DISABLED`] on a pod.
pub const PACING: &str = "rampmeter.dev/pacing";
pub const ENABLED: &str = "enabled";
pub const OBSERVE: &str = "observe";
pub const DISABLED: &str = "disabled";

/// A pod annotation.
pub const TICKET: &str = "rampmeter.dev/ticket";
/// A pod annotation: the CPU time that one start needs.
pub const STARTUP_CPU: &str = "rampmeter.dev/startup-cpu";
/// A pod annotation: how long it warms up after it is Ready.
pub const WARMUP: &str = "rampmeter.dev/warmup";
/// A pod annotation: `auto`, `off`, or the time to add to its probes.
pub const LONGER_PROBES: &str = "rampmeter.dev/longer-probes";
/// With a container's name, a pod annotation such as `failureThreshold 3 to 9`: what its owner wrote, and what we did.
pub const PROBES_PREFIX: &str = "probes.rampmeter.dev/";
/// A pod annotation, with the value [`CHEAP`] where its start costs less than a waiter.
pub const NO_WAITER: &str = "rampmeter.dev/no-waiter";
pub const CHEAP: &str = "cheap";
/// A pod annotation, with the value [`BY_POLICY`] where the MutatingAdmissionPolicy added the waiter.
pub const INJECTED_BY: &str = "rampmeter.dev/injected-by";
pub const BY_POLICY: &str = "policy";
/// A pod annotation beside that: the pull secrets that the policy added, with commas between them.
pub const ADDED_PULL_SECRETS: &str = "rampmeter.dev/added-pull-secrets";
/// With a container's name, a pod annotation such as `100m to 2000m`: its own CPU limit, and its raised one.
pub const BOOST_PREFIX: &str = "boost.rampmeter.dev/";
/// A pod annotation: why it got no boost, or a smaller one.
pub const BOOST_WITHHELD: &str = "rampmeter.dev/boost-withheld";
/// A pod annotation: the value that we gave `karpenter.sh/do-not-disrupt`.
pub const SHIELD: &str = "rampmeter.dev/shield";
/// An annotation on the webhook configuration: `true` switches pacing off for the cluster.
pub const PAUSED: &str = "rampmeter.dev/paused";
/// The label that asks the webhook to show that it can be reached, and the annotation with which it answers.
pub const PROBE: &str = "rampmeter.dev/probe";
/// An annotation on the Lease: how the leader's reads of kubelets are going.
pub const KUBELET_READS: &str = "rampmeter.dev/kubelet-reads";

/// A label that the controller's replicas have while another node could take them. The disruption budget selects it.
pub const MOVABLE: &str = "rampmeter.dev/movable";

/// The scheduling gate.
pub const GATE: &str = "rampmeter.dev/start";
/// A label that no node has. A steered pod's heaviest preference is for nodes without it.
pub const STEERED: &str = "rampmeter.dev/steered";
/// The per-pod metric on `custom.metrics.k8s.io`.
pub const WARM_CPU: &str = "warm_cpu_utilization";

/// The init container.
pub const WAITER: &str = "rampmeter";
pub const TICKET_VOLUME: &str = "rampmeter-ticket";
/// The service account token's path. With the ticket mounted there, Kubernetes gives the waiter no token.
pub const TICKET_DIRECTORY: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
pub const TICKET_FILE: &str = "ticket";

/// The Deployment, Service, Lease, MutatingWebhookConfiguration, MutatingAdmissionPolicy, InjectionPermit and StartLogs.
pub const INSTALLATION: &str = "rampmeter";
pub const CERTIFICATE_SECRET: &str = "rampmeter-tls";
/// The ServiceAccount whose tokens kubelets are shown, and its ClusterRole.
pub const KUBELET_READER: &str = "rampmeter-kubelet-reader";

/// Those of the released image.
pub fn usual_architectures() -> Vec<String> {
    vec!["amd64".into(), "arm64".into()]
}

/// The reason of an Event that commands read back.
pub const RESTARTED_AFTER_CROWDING: &str = "RestartedAfterCrowding";
