# For pods that can't take an injected container: a scheduling gate, and at most ten starting in the cluster.
apiVersion: rampmeter.dev/v1alpha1
kind: StartPolicy
metadata:
  name: hold-at-scheduling
spec:
  podSelector:
    matchLabels: {platform: windows}
  holdAt: Scheduling
  cluster:
    maxStarting: 10
