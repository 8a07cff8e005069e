{{- /*
Deleting a CRD deletes all that is stored in it. Helm, Flux and Argo CD obey the annotations below, and they tell a chart
that the cluster serves CRDs. kubectl obeys none, so what is rendered for it has none of these.
They are templates, because Helm never upgrades what is in crds/.
*/}}
{{- $enabled := dig "crds" "enabled" "auto" .Values.AsMap | toString }}
{{- $toolKeepsThem := .Capabilities.APIVersions.Has "apiextensions.k8s.io/v1/CustomResourceDefinition" }}
{{- if or (eq $enabled "true") (and (eq $enabled "auto") $toolKeepsThem) }}
{{- $keep := dict
  "helm.sh/resource-policy" "keep"
  "argocd.argoproj.io/sync-options" "Delete=false,Prune=false"
  "kustomize.toolkit.fluxcd.io/prune" "disabled" }}
{{- range list "startpolicies" "startprofiles" "startlogs" }}
---
{{ include "rampmeter.crd" (dict "root" $ "plural" . "annotations" $keep) }}
{{- end }}
{{- end }}
