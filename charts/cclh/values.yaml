# A comment that starts with `# --` describes the key below it, in the format of helm-docs.
# Every secretName refers to a Secret in the release namespace. The operator reads its keys at each
# use, so rotation needs no restart.

image:
  # -- Repository of the operator image. No image is published: build the Dockerfile, and push it
  # to a registry that the nodes can pull from.
  repository: localhost/cclh
  # -- Image tag. If empty, the chart's appVersion.
  tag: ""
  # -- Image digest (`sha256:...`). Overrides the tag.
  digest: ""
  # -- Pull policy of the operator and training images.
  pullPolicy: IfNotPresent
  # -- Names of image pull Secrets.
  pullSecrets: []

crds:
  # -- Install the CRDs. They are upgraded with the release and retained on uninstall. With several
  # releases, enable this in only one.
  install: true

# The telemetry backends; see docs/reference/backends.md. Each accepts url, tenant, clusterLabels and
# secretName. values.schema.json describes every field.
backends:
  prometheus:
    # -- Base URL of a Prometheus-compatible API. If empty, incidents are diagnosed without metrics.
    url: http://prometheus-operated.monitoring.svc:9090
  # -- Jaeger, as the trace store. Mutually exclusive with `backends.tempo`.
  jaeger: {}
  # -- Tempo, as the trace store. Mutually exclusive with `backends.jaeger`.
  tempo: {}
  # -- Loki, as the log store. Without it, logs are read from the Kubernetes API.
  loki: {}
  # -- Length and step of the collected time window.
  window: {}
  # -- Limits on the pods, metric points, spans, log lines and duration of a collection.
  limits: {}

# -- Namespaces to watch. If empty, the whole cluster. Otherwise the chart creates Roles in these
# namespaces, and no ClusterRole.
watchNamespaces: []
# -- For each namespace, the other namespaces that its incidents may list in `spec.namespaces`.
# Example: `{shop: [payments]}`.
crossNamespace: {}

autoMonitor:
  # -- Create an RCAMonitor in every selected namespace that has none of its own.
  enabled: false
  # -- Label selector for those namespaces, in the syntax of `kubectl -l`, such as `env=prod`. If
  # empty, all watched namespaces. A selector adds a ClusterRole that lists namespaces.
  namespaceSelector: ""

alerts:
  # -- Secret with the key `token`, which Alertmanager must send. If empty, the Alertmanager
  # receiver is disabled.
  secretName: ""
  # -- Alert label that holds the namespace to diagnose.
  namespaceLabel: namespace
  # -- Alerts that start within this many minutes of a group's first alert join its incident.
  groupMinutes: 30
  # -- Maximum time in minutes between the onset of a fault and its first alert.
  leadMinutes: 20

# -- Webhooks that receive diagnoses. Each entry has a `name`, a `format` (`slack` or `generic`)
# and a `secretName`. The Secret has the key `url`, and optionally `token`.
notifications: []

otlp:
  # -- Secret with the key `token`, which OTLP exporters must send. If empty, the OTLP receiver is
  # disabled.
  secretName: ""
  # -- Size of the in-memory buffer of received spans.
  bufferMegabytes: 128

reports:
  # -- URL at which users reach port 8080 of the Service. It is the prefix of report links.
  externalUrl: ""
  # -- RBAC subjects that may use `kubectl rca` on the incidents that they can read.
  readers: []

storage:
  # -- Where snapshots are stored. `volume`: a PersistentVolumeClaim, retained on uninstall. `s3`: a
  # bucket. `ephemeral`: all snapshots, including labeled ones, are lost when the pod is replaced.
  type: volume
  volume:
    # -- Requested size of the PersistentVolumeClaim.
    size: 5Gi
    # -- StorageClass of the claim. If empty, the cluster's default.
    storageClass: ""
    # -- Existing claim to use instead of creating one.
    existingClaim: ""
  s3:
    # -- Bucket name. Required if `storage.type` is `s3`.
    bucket: ""
    # -- Prefix of all object keys.
    prefix: cclh
    # -- Region of the bucket.
    region: us-east-1
    # -- URL of an S3-compatible service. If empty, AWS.
    endpoint: ""
    # -- Secret with the keys `accessKeyId` and `secretAccessKey`, and optionally `ca.crt`.
    # Required if `storage.type` is `s3`.
    secretName: ""

retention:
  # -- Days after which snapshots, and incidents created from alerts, are deleted. Labeled snapshots
  # and confirmed incidents are never deleted.
  days: 30
  # -- Limit on the total size of snapshots. Set it below `storage.volume.size`.
  megabytes: 4096

# -- Models for `spec.model`, by name. Each is a volume source that holds one .safetensors file.
# Example: `{tuned: {persistentVolumeClaim: {claimName: tuned}}}`. The name `default` replaces the
# shipped model.
models: {}

errorCatalog:
  # -- More error messages to recognize in logs; docs/reference/error-catalog.md has the format.
  # Example: `[{reason: RateLimited, patterns: ['ledger: quota spent']}]`.
  errors: []
  # -- The kinds of server that those entries name. Example: `[{name: Ledger, ports: [7000]}]`.
  technologies: []

campaigns:
  # -- Allow RCACampaigns to inject faults through Chaos Mesh in namespaces with the label
  # `cclh.dev/chaos=enabled`. Other chaos experiments there are also stored as labeled cases.
  enabled: false

# -- Number of incidents diagnosed concurrently. Each holds one snapshot in memory.
workers: 2

gpu:
  # -- Request a GPU for the operator. Requires an image built for CUDA.
  enabled: false
  # -- Name of the GPU's extended resource.
  resource: nvidia.com/gpu
  # -- Node selector added to pods that request a GPU.
  nodeSelector: {}
  # -- Tolerations added to pods that request a GPU.
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

# The Jobs that train RCAModels, in the release namespace; see docs/reference/rcamodel.md.
training:
  # -- If false, RCAModels are ignored and the operator has no permission to create Jobs.
  enabled: true
  # -- Training image as `NAME:TAG`, such as a CUDA build of this version. If empty, the operator's.
  image: ""
  # -- GPUs per pod, scheduled according to the `gpu` values. 0 means one GPU if `gpu.enabled`, and
  # none otherwise.
  gpus: 0
  # -- Pods per Job.
  pods: 1
  # -- Maximum number of concurrent Jobs. Other models wait.
  maxJobs: 1
  # -- Timeout of a training Job, in minutes.
  timeoutMinutes: 360
  # -- Resources of each training pod. torch and polars each use `requests.cpu` threads, rounded up.
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 4Gi}
  # -- Node selector of the training pods.
  nodeSelector: {}
  # -- Tolerations of the training pods.
  tolerations: []
  # -- Additional labels of the training pods.
  podLabels: {}

rbac:
  # -- Aggregate permissions on the cclh resources into the built-in view, edit and admin roles.
  # Ignored if `watchNamespaces` is set.
  aggregate: true

networkPolicy:
  # -- Create a NetworkPolicy for the operator pod.
  enabled: false
  from:
    # -- NetworkPolicy peers that may reach the HTTP port. If empty, all. Requests of `kubectl rca`
    # come from the API server.
    http: []
    # -- NetworkPolicy peers that may reach the metrics port. If empty, all.
    metrics: []
    # -- NetworkPolicy peers that may reach the OTLP ports. If empty, all.
    otlp: []
  # -- NetworkPolicy egress rules. If empty, egress is unrestricted.
  egress: []

serviceMonitor:
  # -- Create a ServiceMonitor for the operator's metrics. Requires the Prometheus Operator.
  enabled: false
  # -- Labels of the ServiceMonitor. kube-prometheus-stack selects by `release: <its release name>`.
  labels: {}
prometheusRule:
  # -- Create a PrometheusRule with alerts about the operator. Requires the Prometheus Operator.
  enabled: false
  # -- Labels of the PrometheusRule. kube-prometheus-stack selects by `release: <its release name>`.
  labels: {}
grafanaDashboard:
  # -- Create a ConfigMap with a dashboard of the operator's metrics. It has the label
  # `grafana_dashboard: "1"`, by which Grafana's sidecar loads it.
  enabled: false
  # -- Additional labels of the ConfigMap.
  labels: {}

# -- Resources of the operator container. polars uses `limits.cpu` threads, rounded up, or two
# threads without a CPU limit.
resources:
  requests: {cpu: 100m, memory: 768Mi}
  limits: {memory: 4Gi}

# -- Security context of the operator and training pods. On OpenShift, IDs equal to 65532 are
# omitted so that the cluster assigns them; `helm template` needs
# `--api-versions security.openshift.io/v1` for that.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

# -- Additional labels of the operator pod.
podLabels: {}
# -- Additional annotations of the operator pod.
podAnnotations: {}
# -- PriorityClass of the operator pod.
priorityClassName: ""
# -- Node selector of the operator pod.
nodeSelector: {}
# -- Tolerations of the operator pod.
tolerations: []
# -- Affinity of the operator pod.
affinity: {}
# -- Additional environment variables of the operator container.
extraEnv: []
# -- Additional volumes of the operator pod.
extraVolumes: []
# -- Additional volume mounts of the operator container.
extraVolumeMounts: []
