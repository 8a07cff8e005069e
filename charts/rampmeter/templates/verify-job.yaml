{{- if .Values.replicas }}
# Ready replicas don't show that the API server can reach them. The install ends only when it does.
apiVersion: batch/v1
kind: Job
metadata:
  name: rampmeter-verify
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    helm.sh/hook: post-install
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  template:
    metadata:
      {{- include "rampmeter.jobPodMetadata" "rampmeter-verify" | nindent 6 }}
    spec:
      {{- include "rampmeter.podSpec" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: verify
          {{- include "rampmeter.container" . | nindent 10 }}
          args: [verify, --namespace, {{ .Release.Namespace | quote }}, --timeout, "120"]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 64Mi}
{{- end }}
