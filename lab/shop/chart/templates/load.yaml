apiVersion: apps/v1
kind: Deployment
metadata: {name: load}
spec:
  selector: {matchLabels: {app: load}}
  template:
    metadata: {labels: {app: load}}
    spec:
      automountServiceAccountToken: false
      {{- include "shop.placement" false | nindent 6 }}
      containers:
        - name: load
          image: {{ .Values.image }}
          command: [python, load.py]
          env: [{name: SHOP_RATE, value: {{ quote .Values.rate }}}]
          resources:
            requests: {cpu: 20m, memory: 16Mi}
            limits: {cpu: 200m, memory: 64Mi}
