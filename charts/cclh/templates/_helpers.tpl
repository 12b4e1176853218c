{{- define "cclh.name" -}}
{{- if contains "cclh" .Release.Name }}{{ .Release.Name }}{{ else }}{{ .Release.Name }}-cclh{{ end }}
{{- end }}

{{- define "cclh.selector" -}}
app.kubernetes.io/name: cclh
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "cclh.labels" -}}
{{ include "cclh.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of an object named after the release, in its namespace. */}}
{{- define "cclh.metadata" -}}
name: {{ include "cclh.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "cclh.labels" . | nindent 2 }}
{{- end }}

{{/*
Renders a role and a binding that grant the operator `rules`, a YAML list, in each watched namespace.
Argument: (dict "root" $ "part" NAME_SUFFIX "rules" TEXT).
The optional "in" (list NAMESPACE...) overrides the namespaces; an empty name means cluster-wide.
*/}}
{{- define "cclh.roleAndBinding" }}
{{- $name := include "cclh.name" .root }}
{{- range $scope := .in | default .root.Values.watchNamespaces | default (list "") }}
{{- $kind := ternary "ClusterRole" "Role" (eq $scope "") }}
{{- $metadata := dict "name" (list $name $.root.Release.Namespace $.part | compact | join ":") "labels" (include "cclh.labels" $.root | fromYaml) }}
{{- if $scope }}{{ $_ := set $metadata "namespace" $scope }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- $.rules | fromYamlArray | toYaml | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $metadata.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.root.Release.Namespace }}}
{{- end }}
{{- end }}

{{/*
A rule that lets the operator read the UID of its own role, which then owns the objects that it
creates, so that they are deleted with the release. Argument: (dict "root" $ "part" NAME_SUFFIX).
*/}}
{{- define "cclh.ownRoleRule" }}
{{- $name := list (include "cclh.name" .root) .root.Release.Namespace .part | join ":" }}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [{{ empty .root.Values.watchNamespaces | ternary "clusterroles" "roles" }}], resourceNames: [{{ quote $name }}], verbs: [get]}
{{- end }}

{{/*
podSecurityContext, as JSON. OpenShift's restricted-v2 admits only IDs from the namespace's range and
assigns them itself, fsGroup included, so the image's ID is omitted there. Any other ID is kept.
*/}}
{{- define "cclh.podSecurityContext" -}}
{{- $context := deepCopy (.Values.podSecurityContext | default dict) }}
{{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
  {{- range list "runAsUser" "runAsGroup" "fsGroup" }}
    {{- if eq (get $context . | int) 65532 }}{{ $_ := unset $context . }}{{ end }}
  {{- end }}
{{- end }}
{{- toJson $context }}
{{- end }}

{{- define "cclh.image" -}}
{{- with .Values.image }}{{ ternary (print .repository "@" .digest) (print .repository ":" (.tag | default $.Chart.AppVersion)) (ne .digest "") }}{{ end }}
{{- end }}

{{/*
The operator's settings, and the Secrets that they need, as JSON: {config, secrets}.
Each secretName in the values becomes a secretDir, and an entry volume name -> Secret name.
*/}}
{{- define "cclh.operatorConfig" -}}
{{- $config := pick .Values "backends" "watchNamespaces" "crossNamespace" "autoMonitor" "alerts" "notifications" "otlp" "retention" "errorCatalog" "campaigns" "workers" | deepCopy }}
{{- $secretConsumers := pick $config "alerts" "otlp" }}
{{- range $name, $backend := pick $config.backends "prometheus" "jaeger" "tempo" "loki" }}
  {{- $_ := set $secretConsumers $name $backend }}
{{- end }}
{{- range $config.notifications }}
  {{- if hasKey $secretConsumers (print "hook-" .name) }}{{ fail (print "notifications: duplicate name " .name) }}{{ end }}
  {{- $_ := set $secretConsumers (print "hook-" .name) . }}
{{- end }}

{{- $_ := set $config "storage" "/var/lib/cclh/snapshots" }}
{{- $_ := set $config "isStorageDurable" (ne .Values.storage.type "ephemeral") }}
{{- $s3 := deepCopy .Values.storage.s3 }}
{{- if eq .Values.storage.type "s3" }}
  {{- if not (and $s3.bucket $s3.secretName) }}{{ fail "storage.type s3 needs storage.s3.bucket and storage.s3.secretName" }}{{ end }}
  {{- $_ := set $config "storage" $s3 }}
  {{- $_ := set $secretConsumers "s3" $s3 }}
{{- else if $s3.bucket }}
  {{- fail "storage.s3.bucket is set, so storage.type must be s3" }}
{{- end }}
{{- if and (.Values.backends.jaeger).url (.Values.backends.tempo).url }}{{ fail "set backends.jaeger.url or backends.tempo.url, not both" }}{{ end }}

{{- $secrets := dict }}
{{- range $name, $consumer := $secretConsumers }}
  {{- if $consumer.secretName }}
    {{- $_ := set $secrets $name $consumer.secretName }}
    {{- $_ := set $consumer "secretDir" (print "/etc/cclh/secrets/" $name) }}
  {{- end }}
  {{- $_ := unset $consumer "secretName" }}
{{- end }}

{{- $models := dict }}
{{- range $name, $_ := .Values.models }}
  {{- $_ := set $models $name (print "/etc/cclh/models/" $name) }}
{{- end }}
{{- $_ := set $config "models" $models }}
{{- if .Values.training.enabled }}{{ $_ := set $config "training" (include "cclh.training" . | fromYaml) }}{{ end }}
{{- $_ := set $config "service" (dict "namespace" .Release.Namespace "name" (include "cclh.name" .) "externalUrl" .Values.reports.externalUrl) }}
{{- dict "config" $config "secrets" $secrets | toJson }}
{{- end }}
