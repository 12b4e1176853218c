{{- if and (eq .Values.storage.type "volume") (not .Values.storage.volume.existingClaim) }}
{{- include "cclh.checkDefaultStorageClass" . }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "cclh.metadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep  # labeled cases cannot be collected again
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.storage.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote .Values.storage.volume.size }}
{{- end }}
