{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- merge (include "cclh.metadata" . | fromYaml) (pick .Values.serviceMonitor "labels") | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "cclh.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
{{- end }}
{{- if .Values.prometheusRule.enabled }}
{{- $own := printf "{namespace=%q,service=%q}" .Release.Namespace (include "cclh.name" .) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- merge (include "cclh.metadata" . | fromYaml) (pick .Values.prometheusRule "labels") | toYaml | nindent 2 }}
spec:
  groups:
    - name: cclh
      rules:
        - alert: CclhDown
          expr: 'absent(up{{ $own }} == 1)'
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The cclh operator is down, so incidents are not diagnosed.
        - alert: CclhDiagnosesAbandoned
          expr: 'increase(cclh_abandoned_diagnoses_total{{ $own }}[30m]) > 0'
          labels: {severity: warning}
          annotations:
            summary: A diagnosis failed permanently. See the incident's Stalled condition.
        - alert: CclhNotificationsUndelivered
          expr: 'increase(cclh_undelivered_notifications_total{{ $own }}[30m]) > 0'
          labels: {severity: warning}
          annotations:
            summary: A notification may not have been delivered. See the incident's status.notifications.
        - alert: CclhStorageFailing
          expr: 'increase(cclh_storage_errors_total{{ $own }}[30m]) > 0'
          labels: {severity: warning}
          annotations:
            summary: Snapshots cannot be stored or read. See the operator's log.
        - alert: CclhStatusUnwritable
          expr: 'increase(cclh_reconcile_errors_total{{ $own }}[10m]) > 0'
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The operator cannot read or update incidents. See its log.
{{- end }}
