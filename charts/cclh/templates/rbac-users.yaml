{{- define "cclh.reportRule" }}
  # `kubectl rca` uses the API server's service proxy. It also needs the token in the incident's status.
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["{{ include "cclh.name" . }}:http"]
    verbs: [get]
{{- end }}

{{- define "cclh.uploadRule" }}
  # To upload a model trained offline. Only a file whose digest an RCAModel names is accepted.
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["{{ include "cclh.name" . }}:http"]
    verbs: [update]
{{- end }}

{{- $name := include "cclh.name" . }}
{{- if and .Values.rbac.aggregate (not .Values.watchNamespaces) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-view
  labels:
    {{- include "cclh.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [cclh.dev], resources: [rcaincidents, rcamonitors, rcacampaigns, rcamodels], verbs: [get, list, watch]}
  {{- include "cclh.reportRule" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-edit
  labels:
    {{- include "cclh.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  # Excludes rcacampaigns: creating one uses the operator's permission to inject faults.
  - apiGroups: [cclh.dev]
    resources: [rcaincidents, rcamonitors, rcamodels]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  {{- include "cclh.uploadRule" . }}
{{- end }}
{{- with .Values.reports.readers }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "cclh.metadata" $ | nindent 2 }}
rules:
  {{- include "cclh.reportRule" $ }}
  {{- include "cclh.uploadRule" $ }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "cclh.metadata" $ | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: {{ toJson . }}
{{- end }}
