image:
  # Required: where you pushed the image. Every node must be able to pull it.
  repository: ""
  # Defaults to the chart's appVersion. Keep old tags: a pod needs its waiter's image again after a reboot.
  tag: ""
  # sha256:..., for policies that ask for one.
  digest: ""
  # The architectures that the image has. A pod that could land on any other node gets no waiter.
  architectures: [amd64]
  # Names of pull secrets in rampmeter's own namespace.
  pullSecrets: []

waiter:
  # The image of the injected container, where it is not the controller's: a mirror, say.
  image: ""
  # Names of pull secrets to add to paced pods. Each paced namespace needs its own copy.
  pullSecrets: []

# The longest that a pod is held. A random 0 to 50% is added, so that deadlines release no herd.
maxWait: 15m

# All serve the webhook, and one writes.
replicas: 2

# error, warn, info or debug, which logs every ticket.
logLevel: info

webhook:
  # Private GKE clusters let the API server reach only 443 and 10250. On Fargate and with hostNetwork, 10250 is taken.
  port: 10250
healthPort: 8080
# For clusters whose API server can't reach pod addresses, such as EKS with another CNI.
hostNetwork: false

# No CPU limit: a throttled controller delays every start.
resources:
  requests: {cpu: 30m, memory: 64Mi}
  limits: {memory: 512Mi}

# Empty makes a class of rampmeter's own, above any usual workload and below the system's.
priorityClassName: ""

# The controller needs a node that stays up at night: a pod created while it is down gets no waiter.
nodeSelector: {}
tolerations: []
podAnnotations: {}
podLabels: {}

# Lets the controller's service account change nothing on a pod but its ticket.
admissionPolicy:
  enabled: true
