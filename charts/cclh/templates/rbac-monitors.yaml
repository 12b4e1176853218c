{{- define "cclh.monitorRules" }}
  - {apiGroups: [cclh.dev], resources: [rcamonitors], verbs: [get, list, watch]}
  - {apiGroups: [cclh.dev], resources: [rcamonitors/status], verbs: [update]}
{{- end }}
{{- include "cclh.roleAndBinding" (dict "root" . "part" "monitors" "rules" (include "cclh.monitorRules" .)) }}

{{- define "cclh.autoMonitorRules" }}
  - {apiGroups: [cclh.dev], resources: [rcamonitors], verbs: [create]}
  - {apiGroups: [cclh.dev], resources: [rcamonitors], resourceNames: [auto], verbs: [delete]}
  {{- include "cclh.ownRoleRule" (dict "root" . "part" "auto-monitors") }}
{{- end }}
{{- define "cclh.namespaceRules" }}
  - {apiGroups: [""], resources: [namespaces], verbs: [list]}
{{- end }}
{{- with .Values.autoMonitor }}
{{- if .enabled }}
{{- include "cclh.roleAndBinding" (dict "root" $ "part" "auto-monitors" "rules" (include "cclh.autoMonitorRules" $)) }}
{{- if or .namespaceSelector (not $.Values.watchNamespaces) }}
{{- include "cclh.roleAndBinding" (dict "root" $ "part" "namespaces" "rules" (include "cclh.namespaceRules" $) "in" (list "")) }}
{{- end }}
{{- end }}
{{- end }}
