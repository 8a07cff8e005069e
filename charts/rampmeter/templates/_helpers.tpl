{{/* Objects have fixed names: a cluster has one installation, and the binary finds it by them. */}}

{{- define "rampmeter.selector" -}}
app.kubernetes.io/name: rampmeter
{{- end }}

{{/* Ours win over a user's, since selectors depend on them. */}}
{{- define "rampmeter.labels" -}}
{{- $own := dict
  "app.kubernetes.io/name" "rampmeter"
  "app.kubernetes.io/instance" .Release.Name
  "app.kubernetes.io/version" .Chart.AppVersion
  "app.kubernetes.io/managed-by" .Release.Service }}
{{- merge $own (.Values.commonLabels | default dict) | toYaml }}
{{- end }}

{{/*
Helm, Flux and Argo CD tell a chart which kinds the cluster serves, and they know when to run a hook. A plain
`helm template` tells it none. Its output goes to kubectl, which would run every hook at once and leave it behind.
*/}}
{{- define "rampmeter.toolRunsHooks" -}}
{{ if .Capabilities.APIVersions.Has "batch/v1/Job" }}true{{ end }}
{{- end }}

{{/* A CRD lacks our name label, so that a deletion by that label leaves it. */}}
{{- define "rampmeter.crd" -}}
{{- $crd := .root.Files.Get (print "files/" .plural ".yaml") | fromYaml }}
{{- with omit (.root.Values.commonLabels | default dict) "app.kubernetes.io/name" }}{{ $_ := set $crd.metadata "labels" . }}{{ end }}
{{- with .annotations }}{{ $_ := set $crd.metadata "annotations" . }}{{ end }}
{{- toYaml $crd }}
{{- end }}

{{- define "rampmeter.metadata" -}}
name: rampmeter
labels:
  {{- include "rampmeter.labels" . | nindent 2 }}
{{- end }}

{{- define "rampmeter.namespacedMetadata" -}}
namespace: {{ .Release.Namespace | quote }}
{{ include "rampmeter.metadata" . }}
{{- end }}

{{- define "rampmeter.image" -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion -}}
{{- if kindIs "float64" $tag }}{{ fail "put image.tag in quotes: YAML has read it as a number" }}{{ end -}}
{{- $repository := required "set image.repository to where you pushed rampmeter's image" .Values.image.repository -}}
{{- with dig "global" "imageRegistry" "" .Values.AsMap }}
{{- /* As container runtimes see it, the first part names a registry if it has a dot or a port, or is localhost. */}}
{{- $path := regexReplaceAll "^(localhost|[^/]*[.:][^/]*)/" $repository "" }}
{{- $repository = print (trimSuffix "/" .) "/" $path }}
{{- end -}}
{{ $repository }}:{{ $tag }}{{ with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* A JSON list of names. Parent charts give either names or objects with a name. */}}
{{- define "rampmeter.globalPullSecrets" -}}
{{- $names := list }}
{{- range dig "global" "imagePullSecrets" list .Values.AsMap }}
{{- if kindIs "map" . }}{{ $names = append $names .name }}{{ else }}{{ $names = append $names . }}{{ end }}
{{- end }}
{{- toJson $names }}
{{- end }}

{{/* A JSON list. Paced pods get the global secrets unless a value says how else they pull the waiter's image. */}}
{{- define "rampmeter.waiterPullSecrets" -}}
{{- $waiter := .Values.waiter }}
{{- if or $waiter.pullSecrets $waiter.image $waiter.podsCanPull }}
{{- $waiter.pullSecrets | default list | toJson }}
{{- else }}
{{- include "rampmeter.globalPullSecrets" . }}
{{- end }}
{{- end }}

{{/* `helm upgrade --reuse-values` brings no defaults for values that an older chart lacked, hence each `dig`. */}}
{{- define "rampmeter.servesMetricsApi" -}}
{{ if and (dig "autoscaling" "enabled" false .Values.AsMap) (dig "autoscaling" "apiService" true .Values.AsMap) }}true{{ end }}
{{- end }}

{{- define "rampmeter.exportsWarmCpu" -}}
{{ if and (dig "autoscaling" "enabled" false .Values.AsMap) (dig "autoscaling" "prometheus" false .Values.AsMap) }}true{{ end }}
{{- end }}

{{/* YAML reads a bare off as false. */}}
{{- define "rampmeter.longerProbes" -}}
{{ dig "longerProbes" "auto" .Values.AsMap | toString | replace "false" "off" }}
{{- end }}

{{- define "rampmeter.readsKubelets" -}}
{{ if dig "kubelet" "read" true .Values.AsMap }}true{{ end }}
{{- end }}

{{/* What the controller's pods and the install check have in common. */}}
{{- define "rampmeter.podSpec" -}}
serviceAccountName: rampmeter
priorityClassName: {{ .Values.priorityClassName | default "rampmeter" | quote }}
{{ include "rampmeter.anyPodSpec" . }}
{{- end }}

{{- define "rampmeter.jobPodMetadata" -}}
{{- $own := dict "app.kubernetes.io/name" .name "rampmeter.dev/pacing" "disabled" -}}
labels: {{ merge $own (.root.Values.commonLabels | default dict) | toJson }}
annotations:
  # A proxy would keep the Job from ending.
  sidecar.istio.io/inject: "false"
  linkerd.io/inject: disabled
{{- end }}

{{- define "rampmeter.anyPodSpec" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  {{- /* OpenShift assigns a UID, and refuses ours. */}}
  {{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
  runAsUser: 65532
  runAsGroup: 65532
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
{{- with concat (.Values.image.pullSecrets | default list) (include "rampmeter.globalPullSecrets" . | fromJsonArray) | uniq }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with .Values.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- end }}

{{/* The user's node affinity, as JSON. A node need meet only one term, so each term gets the rule for our platforms. */}}
{{- define "rampmeter.nodeAffinity" -}}
{{- $platforms := list
  (dict "key" "kubernetes.io/os" "operator" "In" "values" (list "linux"))
  (dict "key" "kubernetes.io/arch" "operator" "In" "values" .Values.image.architectures) }}
{{- $affinity := (.Values.affinity | default dict).nodeAffinity | default dict | deepCopy }}
{{- $terms := ($affinity.requiredDuringSchedulingIgnoredDuringExecution | default dict).nodeSelectorTerms | default (list dict) }}
{{- range $terms }}
{{- $_ := set . "matchExpressions" (concat (.matchExpressions | default list) $platforms) }}
{{- end }}
{{- set $affinity "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" $terms) | toJson }}
{{- end }}

{{- define "rampmeter.container" -}}
image: {{ include "rampmeter.image" . | quote }}
imagePullPolicy: IfNotPresent
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "rampmeter.webhook" -}}
admissionReviewVersions: [v1]
sideEffects: None
failurePolicy: {{ .failurePolicy }}
{{- /* The API server may call twice, and two calls must cost a pod no more than 2 s, unless giving up would refuse it. */}}
timeoutSeconds: {{ ternary 1 5 (eq .failurePolicy "Ignore") }}
clientConfig:
  {{- /* No caBundle, not even an empty one: the controller sets it, and GitOps tools would revert it. */}}
  service: {name: rampmeter, namespace: {{ .namespace | quote }}, path: {{ .path }}, port: 443}
{{- end }}

{{/* The pods that either injector is shown. */}}
{{- define "rampmeter.pacedPods" -}}
namespaceSelector:
  matchExpressions:
    - {key: rampmeter.dev/pacing, operator: In, values: [enabled]}
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ list "kube-system" "kube-public" "kube-node-lease" .Release.Namespace | uniq | toJson }}
objectSelector:
  matchExpressions:
    - {key: rampmeter.dev/pacing, operator: NotIn, values: [disabled]}
{{- end }}

{{/* Leaves out pods that are never paced. A node may need its agents and system pods before a replica can run on it. */}}
{{- define "rampmeter.isOrdinaryPod" -}}
- name: is-no-node-agent
  expression: >-
    !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet') &&
    !('kubernetes.io/config.mirror' in object.metadata.?annotations.orValue({}))
- name: is-no-system-pod
  expression: object.spec.?priority.orValue(0) < 2000000000
- name: has-not-opted-out
  expression: object.metadata.?annotations[?'rampmeter.dev/pacing'].orValue('') != 'disabled'
{{- end }}

{{/* From Kubernetes 1.35 even a node that has the image asks each pod for the credentials that it was pulled with. */}}
{{- define "rampmeter.pullSecretWarning" -}}
{{- $waiter := .Values.waiter }}
{{- if and .Values.image.pullSecrets (not (or $waiter.pullSecrets $waiter.image $waiter.podsCanPull)) -}}
image.pullSecrets is set, so paced pods would be stuck on an image that they may not pull. Copy the secret into each paced namespace and name it in waiter.pullSecrets, or set waiter.image to one that needs no secret. If pods have credentials of their own, set waiter.podsCanPull=true.
{{- end }}
{{- end }}

{{/* Empty where there is to be no MutatingAdmissionPolicy. */}}
{{- define "rampmeter.injectionPolicyVersion" -}}
{{- $version := "" }}
{{- range list "v1beta1" "v1" }}
{{- if $.Capabilities.APIVersions.Has (print "admissionregistration.k8s.io/" . "/MutatingAdmissionPolicy") }}
{{- $version = . }}
{{- end }}
{{- end }}
{{- if eq (dig "injection" "policy" "auto" .Values.AsMap | toString) "auto" }}{{ $version }}{{ end }}
{{- end }}
