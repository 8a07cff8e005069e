# Each value's comment becomes its entry in docs/reference/values.md.

global:
  # Replaces the registry in image.repository, for a mirror that all your charts share. It does not change waiter.image.
  imageRegistry: ""
  # Pull secrets that all your charts share. Paced pods get them too, unless one of the waiter's values is set.
  imagePullSecrets: []

image:
  # Where the image is. It is required, and a released chart has it filled in. Every node must be able to pull it.
  repository: ""
  # Defaults to the chart's appVersion. Keep old tags in your registry, because a pod needs its waiter's image again after a reboot.
  tag: ""
  # sha256:..., for policies that ask for one.
  digest: ""
  # The architectures that the image has. A pod that could land on any other node gets no waiter.
  # A released chart has amd64 and arm64.
  architectures: [amd64]
  # Names of pull secrets in rampmeter's own namespace.
  pullSecrets: []

waiter:
  # The image of the injected init container, if it differs from the controller's, such as a public mirror.
  image: ""
  # Names of pull secrets to add to paced pods. Each paced namespace needs its own copy.
  pullSecrets: []
  # Says that paced pods can pull the image with no secret of ours, through their service account or their node.
  # An install with image.pullSecrets needs this, waiter.pullSecrets or waiter.image.
  podsCanPull: false

injection:
  # auto or false. Where the cluster serves MutatingAdmissionPolicy, auto adds waiters while no replica runs.
  policy: auto

# The longest that a pod is held. A random 0 to 50% is added, so that held pods do not all go at the same moment.
# auto is 15m, extended up to two hours while pods on the node keep turning Ready. A duration is a fixed limit.
maxWait: auto

# How much longer a paced container may take to start before its probes kill it: auto, off, or a duration to add, 1s to 24h.
# auto gives it four times its own patience, but at least 1m and at most 5m more. The annotation rampmeter.dev/longer-probes wins.
longerProbes: auto

# The controller's replicas. All serve the webhook, and one writes.
replicas: 2

# The most tickets written in a second, in the whole cluster. A pod needs about three.
ticketsPerSecond: 200

kubelet:
  # Reads the CPU time of starts from the nodes' kubelets. Without it pacing stays safe, but wakes are slower.
  read: true
  # Reads only kubelets whose certificate passes verification. Self-signed ones, such as kubeadm's, are read only with false.
  verifyCertificate: true
  # The PEM certificates that sign the kubelets', where the cluster's CA does not, as on OpenShift.
  caBundle: ""

autoscaling:
  # Offers warm_cpu_utilization, a pod's CPU use without its warm-up, to autoscalers. Needs metrics.k8s.io.
  enabled: false
  # Serves it on custom.metrics.k8s.io, unless another adapter has that API.
  apiService: true
  # Exports it on /metrics too, where whoever reaches that port can read it for every namespace with an HPA.
  prometheus: false
  # The warm-up of a pod that declares none, until its own is learned. Any warm-up is cut to 10m.
  defaultWarmup: 2m

rescue:
  # Gives the controller the right to evict pods, which it uses only where a StartPolicy has rescue: true.
  enabled: false

rebalance:
  # Gives the controller the right to evict pods, which it uses only for held pods where a StartPolicy has rebalance: true.
  enabled: false

# Learns which workloads exit until others are up, and holds their pods for those in the next wake.
learnOrder: true

boost:
  # Gives the controller the right to resize pods, which it uses only to take back what a StartPolicy's boost has lent.
  enabled: false

crds:
  # auto, true or false: whether the chart has the CRDs of policies, profiles and StartLogs.
  # auto has them for Helm, Flux and Argo CD, but not in a plain `helm template`, since kubectl would delete them with the rest.
  enabled: auto

verifyJob:
  # Ends an install with a Job that checks that the API server can reach the webhook.
  enabled: true

uninstallJob:
  # auto, true or false: whether a Job lifts our scheduling gates and ends boosts after an uninstall.
  # auto has it for Helm and Flux. true has it for Argo CD too, which can't finish a deletion until the Job succeeds.
  enabled: auto

# error, warn, info or debug, which logs every ticket.
logLevel: info
# text, or json for one object a line.
logFormat: text

webhook:
  # The webhook's port on the pod.
  # Private GKE clusters let the API server reach only 443 and 10250. On Fargate and with hostNetwork, 10250 is taken.
  port: 10250
  # Ignore or Fail. With Fail, no pod can be created in a paced namespace while no replica answers.
  failurePolicy: Ignore
# The port of /healthz, /readyz and /metrics.
healthPort: 8080
# For clusters whose API server can't reach pod addresses, such as EKS with another CNI.
hostNetwork: false

# The controller's resources. No CPU limit: a throttled controller delays every start.
resources:
  requests: {cpu: 30m, memory: 64Mi}
  limits: {memory: 512Mi}

# Empty makes a class of rampmeter's own, above any usual workload and below the system's.
priorityClassName: ""

# Where the controller runs. Nodes that stay up at night give the quickest wakes.
nodeSelector: {}
# Affinity for the controller's pods. The rule for image.architectures is added to each required node selector term.
affinity: {}
# Replaces the default, which prefers to put the replicas on different nodes. A missing labelSelector selects the replicas.
topologySpreadConstraints: []
# Tolerations for the controller's pods.
tolerations: []
# More annotations for the controller's pods.
podAnnotations: {}
# More labels for the controller's pods.
podLabels: {}
# More labels for every object and pod of the chart.
commonLabels: {}
# More environment variables for the controller and the chart's Jobs, in the form of a container's env.
extraEnv: []

serviceAccount:
  # Annotations for the controller's ServiceAccount.
  annotations: {}

networkPolicy:
  # Adds a NetworkPolicy that opens only the webhook's port and the health port of the controller's pods.
  enabled: false
  # The peers that may call the webhook. They must include the API server. Empty allows any.
  webhookFrom: []
  # The peers that may reach the health port, which also serves metrics. Empty allows any.
  metricsFrom: []
  # Egress rules. They must allow the API server and the kubelets. Empty allows all egress.
  egress: []

admissionPolicy:
  # Adds a ValidatingAdmissionPolicy that lets the controller change only its own fields of a pod.
  # Only with it may the controller delete the pods that their waiter blocks.
  enabled: true

monitoring:
  service:
    # Adds the headless Service rampmeter-metrics, for scrapers that discover endpoints.
    enabled: false
  serviceMonitor:
    # Adds a ServiceMonitor and that Service. Needs the Prometheus Operator's CRDs.
    enabled: false
    # The time between scrapes. A wake can be over in a minute or two.
    interval: 15s
    # Labels that your Prometheus selects ServiceMonitors by, such as its Helm release.
    labels: {}
  prometheusRule:
    # Adds the alerts as a PrometheusRule. Needs the Prometheus Operator's CRDs.
    enabled: false
    # Labels that your Prometheus selects rules by.
    labels: {}
    # Names of alerts to leave out.
    without: []
  dashboard:
    # Adds the Grafana dashboard as the ConfigMap rampmeter-dashboard.
    enabled: false
    # Where Grafana's sidecar looks for it. Empty means rampmeter's namespace.
    namespace: ""
    # Labels that the sidecar selects ConfigMaps by.
    labels: {grafana_dashboard: "1"}
