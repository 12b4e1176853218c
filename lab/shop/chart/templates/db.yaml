apiVersion: v1
kind: Service
metadata: {name: db}
spec:
  selector: {app: db}
  ports: [{port: 6379}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  serviceName: db
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      automountServiceAccountToken: false
      {{- include "shop.placement" false | nindent 6 }}
      containers:
        - name: redis
          image: {{ .Values.databaseImage }}
          command: [redis-server, --save, "", --protected-mode, "no", --hz, "1"]
          resources:
            requests: {cpu: 20m, memory: 16Mi}
            limits: {cpu: 200m, memory: 192Mi}
          readinessProbe: {tcpSocket: {port: 6379}, periodSeconds: 5, timeoutSeconds: 2}
