{{- define "cclh.modelRules" }}
  - {apiGroups: [cclh.dev], resources: [rcamodels], verbs: [get, list, watch]}
  - {apiGroups: [cclh.dev], resources: [rcamodels/status], verbs: [update]}
{{- end }}

{{- define "cclh.jobRules" }}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, create, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  # For each Job's token Secret, which is deleted with the Job.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
{{- end }}

{{- define "cclh.trainingMetadata" -}}
name: {{ include "cclh.trainingName" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "cclh.labels" . | nindent 2 }}
{{- end }}

{{- if .Values.training.enabled }}
{{- $pods := int .Values.training.pods }}
{{- $peers := dict "podSelector" (dict "matchLabels" (include "cclh.trainingSelector" . | fromYaml)) }}
# The service account of the training Jobs, which has no permissions.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "cclh.trainingMetadata" . | nindent 2 }}
automountServiceAccountToken: false
{{- include "cclh.roleAndBinding" (dict "root" . "part" "models" "rules" (include "cclh.modelRules" .)) }}
{{- include "cclh.roleAndBinding" (dict "root" . "part" "jobs" "rules" (include "cclh.jobRules" .) "in" (list .Release.Namespace)) }}
{{- if gt $pods 1 }}
---
# A headless Service that gives the pods of a Job DNS names.
apiVersion: v1
kind: Service
metadata:
  {{- include "cclh.trainingMetadata" . | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "cclh.trainingSelector" . | nindent 4 }}
{{- end }}
{{- if or (gt $pods 1) (gt (include "cclh.trainingGpus" . | int) 1) }}
---
# torchrun's ports have no authentication, so only other training pods may reach them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "cclh.trainingMetadata" . | nindent 2 }}
spec:
  podSelector: {{ toJson $peers.podSelector }}
  policyTypes: [Ingress]
  ingress:
    - from: [{{ toJson $peers }}]
{{- end }}
{{- end }}
