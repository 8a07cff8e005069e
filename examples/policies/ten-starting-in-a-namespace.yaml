# At most ten pods of the namespace "shop" are starting at once, on all nodes together.
apiVersion: rampmeter.dev/v1alpha1
kind: StartPolicy
metadata:
  name: ten-starting-in-shop
spec:
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: shop}
  cluster:
    maxStarting: 10
