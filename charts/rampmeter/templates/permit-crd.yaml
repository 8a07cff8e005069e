{{- /* The permit describes one installation, and goes with it. */}}
{{ include "rampmeter.crd" (dict "root" . "plural" "injectionpermits") }}
