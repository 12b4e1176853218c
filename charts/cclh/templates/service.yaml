apiVersion: v1
kind: Service
metadata:
  {{- include "cclh.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "cclh.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
    - {name: metrics, port: 8081, targetPort: metrics}
    {{- if .Values.otlp.secretName }}
    - {name: otlp-grpc, port: 4317, targetPort: otlp-grpc, appProtocol: grpc}
    - {name: otlp-http, port: 4318, targetPort: otlp-http, appProtocol: http}
    {{- end }}
