{{- define "cclh.readRules" }}
  - {apiGroups: [""], resources: [pods, services, events, configmaps, serviceaccounts, persistentvolumeclaims, resourcequotas, limitranges], verbs: [list]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets, replicasets, controllerrevisions], verbs: [list]}
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses, networkpolicies], verbs: [list]}
  - {apiGroups: [gateway.networking.k8s.io], resources: [httproutes], verbs: [list]}
{{- end }}

{{- define "cclh.clusterRules" }}
  - {apiGroups: [""], resources: [nodes, persistentvolumes], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
{{- end }}

{{- define "cclh.workRules" }}
  # Alerts create and annotate incidents, and retention deletes them.
  - {apiGroups: [cclh.dev], resources: [rcaincidents], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [cclh.dev], resources: [rcaincidents/status], verbs: [update]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}

{{- define "cclh.leaseRules" }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ include "cclh.name" . }}], verbs: [get, patch]}
{{- end }}

{{- $watched := .Values.watchNamespaces }}
{{- $read := include "cclh.readRules" . }}
{{- $rules := print $read (include "cclh.workRules" .) }}
{{- if not $watched }}
  {{- $rules = print $rules (include "cclh.clusterRules" .) }}
{{- end }}
{{- $others := list }}
{{- range $home := $watched }}
  {{- range get $.Values.crossNamespace $home | default list }}
    {{- if not (has . $watched) }}{{ $others = append $others . | uniq }}{{ end }}
  {{- end }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "cclh.metadata" . | nindent 2 }}
{{- include "cclh.roleAndBinding" (dict "root" . "rules" $rules) }}
{{- with $others }}{{ include "cclh.roleAndBinding" (dict "root" $ "rules" $read "in" .) }}{{ end }}
{{- include "cclh.roleAndBinding" (dict "root" . "part" "lease" "rules" (include "cclh.leaseRules" .) "in" (list .Release.Namespace)) }}
