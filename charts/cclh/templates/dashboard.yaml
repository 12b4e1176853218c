{{- if (.Values.grafanaDashboard).enabled }}
{{- $metadata := include "cclh.metadata" . | fromYaml }}
{{- $_ := set $metadata "name" (print $metadata.name "-dashboard") }}
{{- $_ := merge $metadata.labels (.Values.grafanaDashboard.labels | default dict) (dict "grafana_dashboard" "1") }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- toYaml $metadata | nindent 2 }}
data:
  cclh.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
