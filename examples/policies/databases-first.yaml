# Backends wait until the databases in their own namespace are Ready.
apiVersion: rampmeter.dev/v1alpha1
kind: StartPolicy
metadata:
  name: databases-first
spec:
  podSelector:
    matchLabels: {tier: backend}
  after:
    - podSelector:
        matchLabels: {tier: database}
