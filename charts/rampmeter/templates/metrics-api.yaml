{{- if include "rampmeter.servesMetricsApi" . }}
# The controller makes the APIService, and this role owns it: it goes when the role does.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rampmeter-metrics-api
  labels:
    {{- include "rampmeter.labels" . | nindent 4 }}
rules:
  - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [list, watch]}
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    resourceNames: [v1beta2.custom.metrics.k8s.io]
    verbs: [create, patch, delete]
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [rampmeter-metrics-api], verbs: [get]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rampmeter-metrics-api
  labels:
    {{- include "rampmeter.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rampmeter-metrics-api}
subjects:
  - {kind: ServiceAccount, name: rampmeter, namespace: {{ .Release.Namespace | quote }}}
---
# It says which certificate the API server's front proxy has.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rampmeter-metrics-api
  namespace: kube-system
  labels:
    {{- include "rampmeter.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
  - {kind: ServiceAccount, name: rampmeter, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
