{{- /* An upgrade only warns, in its notes, because the existing installation may be working. */}}
{{- if .Release.IsInstall }}{{ with include "rampmeter.pullSecretWarning" . }}{{ fail . }}{{ end }}{{ end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rampmeter
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- set (include "rampmeter.labels" . | fromYaml) "kube-green.dev/exclude" "true" | toYaml | nindent 4 }}
  annotations:
    downscaler/exclude: "true"
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if .Values.hostNetwork }}
    # A new pod needs the old one's ports.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    # If the new image can't run, the old replicas go on injecting the old one.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels:
      {{- include "rampmeter.selector" . | nindent 6 }}
  template:
    metadata:
      {{- $fixed := dict "app.kubernetes.io/name" "rampmeter" "rampmeter.dev/pacing" "disabled" }}
      labels:
        {{- merge $fixed (.Values.podLabels | default dict) (include "rampmeter.labels" . | fromYaml) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "rampmeter.podSpec" . | nindent 6 }}
      {{- if .Values.hostNetwork }}
      {{- if eq (int .Values.webhook.port) 10250 }}
      {{- fail "with hostNetwork, port 10250 is the kubelet's: set webhook.port to a free one" }}
      {{- end }}
      hostNetwork: true
      {{- end }}
      terminationGracePeriodSeconds: 10
      {{- $affinity := .Values.affinity | default dict | deepCopy }}
      affinity: {{ set $affinity "nodeAffinity" (include "rampmeter.nodeAffinity" . | fromJson) | toJson }}
      topologySpreadConstraints:
        {{- $apart := dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway" }}
        {{- $_ := set $apart "matchLabelKeys" (list "pod-template-hash") }}
        {{- range .Values.topologySpreadConstraints | default (list $apart) | deepCopy }}
        {{- $selector := .labelSelector | default (dict "matchLabels" (include "rampmeter.selector" $ | fromYaml)) }}
        - {{ set . "labelSelector" $selector | toJson }}
        {{- end }}
      containers:
        - name: controller
          {{- include "rampmeter.container" . | nindent 10 }}
          args:
            - controller
            - {{ print "--waiter-image=" (.Values.waiter.image | default (include "rampmeter.image" .)) | quote }}
            - {{ print "--architectures=" (join "," .Values.image.architectures) | quote }}
            {{- range include "rampmeter.waiterPullSecrets" . | fromJsonArray }}
            - {{ print "--waiter-pull-secret=" . | quote }}
            {{- end }}
            - {{ print "--node-selector=" (toJson .Values.nodeSelector) | quote }}
            {{- /* These are left out at their defaults, so that an older image still starts. */}}
            {{- with .Values.maxWait }}{{ if ne . "auto" }}
            - --max-wait={{ . }}
            {{- end }}{{ end }}
            {{- with dig "ticketsPerSecond" 200 .Values.AsMap | int }}{{ if ne . 200 }}
            - --tickets-per-second={{ . }}
            {{- end }}{{ end }}
            {{- with include "rampmeter.longerProbes" . }}{{ if ne . "auto" }}
            - --longer-probes={{ . }}
            {{- end }}{{ end }}
            {{- if not (include "rampmeter.readsKubelets" .) }}
            - --no-kubelet-reads
            {{- end }}
            {{- if dig "rescue" "enabled" false .Values.AsMap }}
            - --rescue
            {{- end }}
            {{- if dig "rebalance" "enabled" false .Values.AsMap }}
            - --rebalance
            {{- end }}
            {{- if not (dig "learnOrder" true .Values.AsMap) }}
            - --no-learned-order
            {{- end }}
            {{- if dig "boost" "enabled" false .Values.AsMap }}
            - --boost
            {{- end }}
            {{- if eq (dig "logFormat" "text" .Values.AsMap) "json" }}
            - --log-format=json
            {{- end }}
            {{- if include "rampmeter.servesMetricsApi" . }}
            - --metrics-api
            {{- end }}
            {{- if include "rampmeter.exportsWarmCpu" . }}
            - --export-warm-cpu
            {{- end }}
            {{- if dig "autoscaling" "enabled" false .Values.AsMap }}
            - --default-warmup={{ dig "autoscaling" "defaultWarmup" "2m" .Values.AsMap }}
            {{- end }}
            - --webhook-port={{ .Values.webhook.port }}
            - --health-port={{ .Values.healthPort }}
            - --log-level={{ .Values.logLevel }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            {{- /* Not flags, which an older image would refuse. */}}
            {{- with ((.Values.affinity | default dict).nodeAffinity | default dict).requiredDuringSchedulingIgnoredDuringExecution }}
            - {name: RAMPMETER_NODE_AFFINITY, value: {{ toJson . | quote }}}
            {{- end }}
            {{- if not (dig "kubelet" "verifyCertificate" true .Values.AsMap) }}
            - {name: RAMPMETER_VERIFY_KUBELET_CERTIFICATE, value: "false"}
            {{- end }}
            {{- with dig "kubelet" "caBundle" "" .Values.AsMap }}
            - {name: RAMPMETER_KUBELET_CA_BUNDLE, value: {{ toJson . }}}
            {{- end }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: webhook, containerPort: {{ .Values.webhook.port }}}
            - {name: health, containerPort: {{ .Values.healthPort }}}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
          # The probe is lenient, because the controller is needed most when its node is short of CPU.
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "rampmeter.namespacedMetadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "rampmeter.selector" . | nindent 6 }}
      # A replica has this label only while another node could take it, so the last node can always be drained.
      rampmeter.dev/movable: "true"
{{- if not .Values.priorityClassName }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  {{- include "rampmeter.metadata" . | nindent 2 }}
value: 1000000000
description: rampmeter's controller, which has to be running before the pods that it paces.
{{- end }}
