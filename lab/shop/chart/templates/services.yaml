{{- range $name, $replicas := .Values.replicas }}
---
apiVersion: v1
kind: Service
metadata: {name: {{ $name }}}
spec:
  selector: {app: {{ $name }}}
  ports: [{port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ $name }}}
spec:
  replicas: {{ $replicas }}
  selector: {matchLabels: {app: {{ $name }}}}
  template:
    metadata: {labels: {app: {{ $name }}}}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 10
      {{- include "shop.placement" (and $.Values.useSpareNode (gt (int $replicas) 1)) | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          labelSelector: {matchLabels: {app: {{ $name }}}}
          matchLabelKeys: [pod-template-hash]
      containers:
        - name: app
          image: {{ $.Values.image }}
          ports: [{name: metrics, containerPort: 8080}]
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: OTEL_SERVICE_NAME, value: {{ $name }}}
            - name: OTEL_RESOURCE_ATTRIBUTES
              value: k8s.namespace.name={{ $.Release.Namespace }},k8s.pod.name=$(POD),k8s.node.name=$(NODE)
            - {name: OTEL_EXPORTER_ZIPKIN_ENDPOINT, value: {{ quote $.Values.zipkinEndpoint }}}
            - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote $.Values.otlpEndpoint }}}
            - {name: OTEL_EXPORTER_OTLP_HEADERS, value: {{ quote $.Values.otlpHeaders }}}
            {{- with get $.Values.processingSeconds $name }}
            - {name: SHOP_PROCESSING_SECONDS, value: {{ quote . }}}
            - {name: SHOP_START_SECONDS, valueFrom: {configMapKeyRef: {name: start, key: seconds, optional: true}}}
            {{- end }}
          resources:
            requests: {cpu: 20m, memory: 48Mi}
            limits: {cpu: 200m, memory: 192Mi}
          readinessProbe: {httpGet: {path: /ready, port: 8080}, periodSeconds: 5, timeoutSeconds: 2}
          # kube-proxy needs a moment to stop sending requests; without it every rollout drops some.
          lifecycle: {preStop: {sleep: {seconds: 3}}}
{{- end }}
