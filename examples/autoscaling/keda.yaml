apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: web
  namespace: shop
spec:
  scaleTargetRef: {name: web}
  minReplicaCount: 2
  maxReplicaCount: 12
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # KEDA sees one sum, which dips while new pods take load and are left out. This outlasts any warm-up.
        scaleDown: {stabilizationWindowSeconds: 900}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        query: 'sum(max by (pod) (rampmeter_warm_cpu_utilization{namespace="shop",pod=~"web-[^-]+-[^-]+"}))'
        # In percent of the CPU request.
        threshold: "50"
        # No sample is then an error, which scales nothing, and not a load of 0.
        ignoreNullValues: "false"
