# No probe kills a start in the namespace "legacy" before ten minutes. This edits the probes of new pods.
apiVersion: rampmeter.dev/v1alpha1
kind: StartPolicy
metadata:
  name: patient-with-legacy
spec:
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: legacy}
  minPatience: 10m
