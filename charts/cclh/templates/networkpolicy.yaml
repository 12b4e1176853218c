{{- if .Values.networkPolicy.enabled }}
{{- $ports := dict "http" (list 8080) "metrics" (list 8081) }}
{{- if .Values.otlp.secretName }}{{ $_ := set $ports "otlp" (list 4317 4318) }}{{ end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "cclh.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "cclh.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    {{- range $use, $numbers := $ports }}
    - ports:
        {{- range $numbers }}
        - {port: {{ . }}, protocol: TCP}
        {{- end }}
      {{- with get $.Values.networkPolicy.from $use }}
      {{- $peers := . }}
      {{- if and (eq $use "http") $.Values.training.enabled }}
      {{- $peers = append . (dict "podSelector" (dict "matchLabels" (dict "app.kubernetes.io/name" "cclh-training"))) }}
      {{- end }}
      from: {{ toJson $peers }}
      {{- end }}
    {{- end }}
  egress: {{ .Values.networkPolicy.egress | default (list dict) | toJson }}
{{- end }}
