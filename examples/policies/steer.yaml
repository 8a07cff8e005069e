# New pods prefer nodes on which they would not queue behind many other starts.
apiVersion: rampmeter.dev/v1alpha1
kind: StartPolicy
metadata:
  name: steer
spec:
  steer: true
