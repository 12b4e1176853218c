apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "cclh.metadata" . | nindent 2 }}
data:
  config.json: |
    {{- (include "cclh.operatorConfig" . | fromJson).config | toPrettyJson | nindent 4 }}
