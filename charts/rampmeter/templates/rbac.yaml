apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "rampmeter.namespacedMetadata" . | nindent 2 }}
  {{- with dig "serviceAccount" "annotations" dict .Values.AsMap }}
  annotations: {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "rampmeter.metadata" . | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
  {{- if .Values.admissionPolicy.enabled }}
  # For pods that our waiter blocks. It is granted only with the admission policy that confines it to them.
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  {{- end }}
  {{- if or (dig "rescue" "enabled" false .Values.AsMap) (dig "rebalance" "enabled" false .Values.AsMap) }}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
  {{- if dig "boost" "enabled" false .Values.AsMap }}
  - {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
  {{- end }}
  - {apiGroups: [""], resources: [nodes, namespaces, limitranges], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch, create]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
  - {apiGroups: [metrics.k8s.io], resources: [pods, nodes], verbs: [get, list]}
  - {apiGroups: [rampmeter.dev], resources: [startpolicies], verbs: [list, watch]}
  - {apiGroups: [rampmeter.dev], resources: [startpolicies/status], verbs: [patch]}
  - {apiGroups: [rampmeter.dev], resources: [startprofiles], verbs: [list, watch, create, patch]}
  - {apiGroups: [rampmeter.dev], resources: [startlogs], verbs: [get, create, update]}
  - {apiGroups: [rampmeter.dev], resources: [injectionpermits], verbs: [create]}
  - {apiGroups: [rampmeter.dev], resources: [injectionpermits], resourceNames: [rampmeter], verbs: [list, watch, update]}
  # A profile names its workload's UID, so that it is deleted with it.
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [get]}
  - {apiGroups: [batch], resources: [cronjobs], verbs: [get]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [rampmeter]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "rampmeter.namespacedMetadata" . | nindent 2 }}
rules:
  # RBAC can't restrict `create` by name.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [rampmeter-tls], verbs: [get, list, watch, update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [rampmeter], verbs: [get, list, watch, update, patch]}
  {{- if include "rampmeter.readsKubelets" . }}
  - {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [rampmeter-kubelet-reader], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "rampmeter.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rampmeter}
subjects:
  - {kind: ServiceAccount, name: rampmeter, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "rampmeter.namespacedMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rampmeter}
subjects:
  - {kind: ServiceAccount, name: rampmeter, namespace: {{ .Release.Namespace | quote }}}
---
# Whoever may view the cluster may read these, as `rampmeter status`, `why` and `doctor` do.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rampmeter-view
  labels:
    {{- include "rampmeter.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [rampmeter.dev], resources: [startpolicies, startprofiles, startlogs, injectionpermits], verbs: [get, list, watch]}
