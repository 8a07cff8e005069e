# The pods of Jobs, such as CronJobs that all fire on the hour, start at random within half a minute.
apiVersion: rampmeter.dev/v1alpha1
kind: StartPolicy
metadata:
  name: spread-jobs
spec:
  podSelector:
    matchExpressions:
      - {key: batch.kubernetes.io/job-name, operator: Exists}
  spread: 30s
