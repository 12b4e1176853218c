{{/* Both labels differ from the operator's, so that its Service and policies select no training pod. */}}
{{- define "cclh.trainingSelector" -}}
app.kubernetes.io/name: cclh-training
app.kubernetes.io/instance: {{ include "cclh.trainingName" . }}
{{- end }}

{{- define "cclh.trainingName" -}}
{{ include "cclh.name" . | trunc 54 | trimSuffix "-" }}-training
{{- end }}

{{/* GPUs per training pod. With gpu.enabled the image supports CUDA, so the default is one. */}}
{{- define "cclh.trainingGpus" -}}
{{ .Values.training.gpus | default (ternary 1 0 .Values.gpu.enabled) }}
{{- end }}

{{/* The operator's `training` settings, as YAML. The operator adds each Job's command and token. */}}
{{- define "cclh.training" }}
{{- $training := .Values.training }}
{{- $gpus := include "cclh.trainingGpus" . | int }}
{{- $resources := deepCopy ($training.resources | default dict) }}
{{- $nodeSelector := deepCopy ($training.nodeSelector | default dict) }}
{{- $tolerations := $training.tolerations }}
{{- if $gpus }}
  {{- $resources = merge (dict "limits" (dict .Values.gpu.resource $gpus)) $resources }}
  {{- $nodeSelector = merge $nodeSelector .Values.gpu.nodeSelector }}
  {{- $tolerations = concat $tolerations .Values.gpu.tolerations }}
{{- end }}
pods: {{ $training.pods }}
processes: {{ max 1 $gpus }}
maxJobs: {{ $training.maxJobs }}
timeoutMinutes: {{ $training.timeoutMinutes }}
pod:
  metadata:
    labels: {{ merge (include "cclh.trainingSelector" . | fromYaml) (deepCopy ($training.podLabels | default dict)) | toJson }}
  spec:
    restartPolicy: Never
    serviceAccountName: {{ include "cclh.trainingName" . }}
    automountServiceAccountToken: false
    enableServiceLinks: false
    subdomain: {{ include "cclh.trainingName" . }}
    terminationGracePeriodSeconds: 1  # the pod has no state that the operator lacks
    securityContext: {{ include "cclh.podSecurityContext" . }}
    nodeSelector: {{ toJson $nodeSelector }}
    tolerations: {{ toJson $tolerations }}
    imagePullSecrets:
      {{- range .Values.image.pullSecrets }}
      - name: {{ quote . }}
      {{- end }}
    containers:
      - name: train
        image: {{ $training.image | default (include "cclh.image" .) | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        env:
          - {name: HOME, value: /tmp}
          - {name: USER, value: cclh}
          {{- range list "OMP_NUM_THREADS" "POLARS_MAX_THREADS" }}
          - name: {{ . }}
            {{- if or ($resources.requests).cpu ($resources.limits).cpu }}
            valueFrom: {resourceFieldRef: {resource: requests.cpu, divisor: "1"}}
            {{- else }}
            value: "1"  # a missing request resolves to 0, and polars fails with 0 threads
            {{- end }}
          {{- end }}
        terminationMessagePolicy: FallbackToLogsOnError
        resources: {{ toJson $resources }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
          - {name: tmp, mountPath: /tmp}
          - {name: shared-memory, mountPath: /dev/shm}
    volumes:
      - {name: tmp, emptyDir: {}}
      # NCCL needs more than a container's default 64 MiB.
      - {name: shared-memory, emptyDir: {medium: Memory}}
{{- end }}
