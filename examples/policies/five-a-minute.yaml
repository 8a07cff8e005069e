# No node starts more than five paced pods in any minute.
apiVersion: rampmeter.dev/v1alpha1
kind: StartPolicy
metadata:
  name: five-a-minute
spec:
  perNode:
    rate: {pods: 5, per: 1m}
