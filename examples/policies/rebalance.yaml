# Held pods are moved to a node that has joined later and is idle. This needs the chart value rebalance.enabled=true.
apiVersion: rampmeter.dev/v1alpha1
kind: StartPolicy
metadata:
  name: rebalance
spec:
  rebalance: true
