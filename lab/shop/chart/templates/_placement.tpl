{{/* Avoid the operator's nodes. With the argument true, prefer the spare node within the spread constraint. */}}
{{- define "shop.placement" -}}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: lab.cclh.dev/tools, operator: DoesNotExist}]}]
{{- if . }}
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        preference: {matchExpressions: [{key: lab.cclh.dev/spare, operator: Exists}]}
tolerations: [{key: lab.cclh.dev/spare, operator: Exists}]
{{- end }}
{{- end }}
