{{- $name := include "cclh.name" . }}
{{- $operatorConfig := include "cclh.operatorConfig" . | fromJson }}
{{- $resources := deepCopy (.Values.resources | default dict) }}
{{- $nodeSelector := deepCopy (.Values.nodeSelector | default dict) }}
{{- $tolerations := .Values.tolerations }}
{{- if .Values.gpu.enabled }}
  {{- $resources = merge $resources (dict "limits" (dict .Values.gpu.resource 1)) }}
  {{- $nodeSelector = merge $nodeSelector .Values.gpu.nodeSelector }}
  {{- $tolerations = concat $tolerations .Values.gpu.tolerations }}
{{- end }}
{{- /* By default, polars starts one thread per core of the node, regardless of the CPU limit. */}}
{{- $threads := dict "value" "2" }}
{{- if ($resources.limits).cpu }}
  {{- $threads = dict "valueFrom" (dict "resourceFieldRef" (dict "resource" "limits.cpu" "divisor" "1")) }}
{{- end }}
{{- range .Values.extraEnv }}
  {{- if eq .name "POLARS_MAX_THREADS" }}{{ $threads = dict }}{{ end }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "cclh.metadata" . | nindent 2 }}
spec:
  # The volume is ReadWriteOnce. If two pods overlap anyway, leader election keeps one active.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- include "cclh.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "cclh.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/config" (toJson $operatorConfig | sha256sum)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      securityContext: {{ include "cclh.podSecurityContext" . }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $field, $value := dict "priorityClassName" .Values.priorityClassName "nodeSelector" $nodeSelector "tolerations" $tolerations "affinity" .Values.affinity }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      containers:
        - name: operator
          image: {{ include "cclh.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [operator, --config, /etc/cclh/config/config.json]
          env:
            - {name: CCLH_POD, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - {name: HOME, value: /tmp}
            # torch looks up the user name, and a custom runAsUser has no entry in /etc/passwd.
            - {name: USER, value: cclh}
            {{- with $threads }}
            - {{ merge (dict "name" "POLARS_MAX_THREADS") . | toJson }}
            {{- end }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 8081}
            {{- if .Values.otlp.secretName }}
            - {name: otlp-grpc, containerPort: 4317}
            - {name: otlp-http, containerPort: 4318}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}  # only the holder of the Lease is ready
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 15
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson $resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/cclh/config, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if ne .Values.storage.type "s3" }}
            - {name: storage, mountPath: /var/lib/cclh}
            {{- end }}
            {{- range $consumer, $_ := $operatorConfig.secrets }}
            - {name: secret-{{ $consumer }}, mountPath: /etc/cclh/secrets/{{ $consumer }}, readOnly: true}
            {{- end }}
            {{- range $model, $path := $operatorConfig.config.models }}
            - {name: model-{{ $model }}, mountPath: {{ $path }}, readOnly: true}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        - {name: tmp, emptyDir: {}}
        {{- if eq .Values.storage.type "volume" }}
        - name: storage
          persistentVolumeClaim: {claimName: {{ .Values.storage.volume.existingClaim | default $name | quote }}}
        {{- else if eq .Values.storage.type "ephemeral" }}
        - {name: storage, emptyDir: {}}
        {{- end }}
        {{- range $consumer, $secret := $operatorConfig.secrets }}
        - {name: secret-{{ $consumer }}, secret: {secretName: {{ quote $secret }}}}
        {{- end }}
        {{- range $model, $source := .Values.models }}
        - {{ merge (dict "name" (print "model-" $model)) $source | toJson }}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
