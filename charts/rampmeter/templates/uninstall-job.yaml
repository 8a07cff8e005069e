{{- /* After an uninstall, this Job lifts our scheduling gates, ends boosts and marks policies as no longer in force. It
runs last, so that no webhook is left to add gates and no controller to write statuses. */}}
{{- define "rampmeter.lastJobMetadata" -}}
name: {{ .name }}
labels:
  {{- include "rampmeter.labels" .root | nindent 2 }}
annotations:
  helm.sh/hook: {{ .hook }}
  helm.sh/hook-weight: {{ quote .weight }}
  {{- /* The rights must not outlast a failure. The Job does, for its log. */}}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded{{ if lt .weight 2 }},hook-failed{{ end }}
{{- end }}
{{- define "rampmeter.lastJob" }}
{{- $job := . }}
{{- $isUninstall := eq .hook "post-delete" }}
{{- with .root }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "rampmeter.lastJobMetadata" (set $job "weight" 0) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "rampmeter.lastJobMetadata" (set $job "weight" 0) | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  {{- if has "--boosts" $job.flags }}
  - {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
  {{- end }}
  {{- if $isUninstall }}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  - {apiGroups: [rampmeter.dev], resources: [startpolicies], verbs: [list]}
  - {apiGroups: [rampmeter.dev], resources: [startpolicies/status], verbs: [patch]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [rampmeter], verbs: [get]}
  {{- end }}
{{- if dig "networkPolicy" "enabled" false .Values.AsMap }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "rampmeter.lastJobMetadata" (set $job "weight" 0) | nindent 2 }}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/name: {{ $job.name }}}}
  policyTypes: [Ingress, Egress]
  egress: {{ .Values.networkPolicy.egress | default (list dict) | toJson }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "rampmeter.lastJobMetadata" (set $job "weight" 1) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $job.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $job.name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "rampmeter.lastJobMetadata" (set $job "weight" 2) | nindent 2 }}
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 240
  template:
    metadata:
      {{- include "rampmeter.jobPodMetadata" $job | nindent 6 }}
    spec:
      serviceAccountName: {{ $job.name }}
      {{- /* The chart's own class is gone by now. */}}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- include "rampmeter.anyPodSpec" . | nindent 6 }}
      affinity: {nodeAffinity: {{ include "rampmeter.nodeAffinity" . }}}
      restartPolicy: Never
      containers:
        - name: release
          {{- include "rampmeter.container" . | nindent 10 }}
          args: [release, {{ join ", " $job.flags }}]
          {{- $env := .Values.extraEnv | default list }}
          {{- /* Not a flag, which an older image would refuse. */}}
          {{- if $isUninstall }}{{ $env = append $env (dict "name" "RAMPMETER_UNINSTALLED" "value" "true") }}{{ end }}
          {{- with $env }}
          env: {{ toJson . }}
          {{- end }}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 512Mi}
{{- end }}
{{- end }}
{{- $boosts := dig "boost" "enabled" false .Values.AsMap }}
{{- /* Argo CD retries a failed post-delete hook for ever. Unlike Helm and Flux, it renders with no cluster to look in. */}}
{{- $enabled := dig "uninstallJob" "enabled" "auto" .Values.AsMap | toString }}
{{- $wanted := or (eq $enabled "true") (and (eq $enabled "auto") (lookup "v1" "Namespace" "" "kube-system")) }}
{{- if and $wanted (include "rampmeter.toolRunsHooks" .) }}
{{- $flags := ternary (list "--gated" "--boosts") (list "--gated") $boosts }}
{{- include "rampmeter.lastJob" (dict "root" . "name" "rampmeter-uninstall" "hook" "post-delete" "flags" $flags) }}
{{- end }}
{{- /* An upgrade that switches boosts off takes away the controller's right to end those that are under way. */}}
{{- if and .Release.IsUpgrade (not $boosts) (contains "pods/resize" (toJson (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" "rampmeter"))) }}
{{- include "rampmeter.lastJob" (dict "root" . "name" "rampmeter-end-boosts" "hook" "post-upgrade" "flags" (list "--boosts")) }}
{{- end }}
