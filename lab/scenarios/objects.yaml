# Faults that show in the state of Kubernetes objects. catalog.py describes the fields.

# Admission
quota-memory:
  detail: The memory limit of api is raised above what the namespace's quota leaves
  setup: kubectl create quota compute --hard limits.memory=1200Mi
  inject: use_recreate api; kubectl set resources deployment/api --limits memory=1Gi
  verify: has_event 'exceeded quota'
  expected: {culprit: api, cause: QuotaExceeded, quote: limits.memory}
quota-pods:
  detail: The pod quota leaves no room for the surge pod of a rolling update
  setup: kubectl create quota objects --hard pods=4
  inject: kubectl set image deployment/api api=registry.lab.test/store/api:1.1
  verify: has_event 'exceeded quota'
  requests: succeed
  expected: {culprit: api, cause: QuotaExceeded, quote: pods}
service-account:
  detail: redis names a ServiceAccount that does not exist
  inject: kubectl set serviceaccount deployment/redis cache-runner
  verify: has_event 'serviceaccount .*not found'
  expected: {culprit: redis, cause: MissingServiceAccount, quote: cache-runner}
pod-security:
  detail: The namespace starts to enforce the restricted Pod Security level, and a pod is deleted
  inject: |
    kubectl label namespace "$NS" pod-security.kubernetes.io/enforce=restricted
    kubectl delete pod postgres-0 --wait=false
  verify: has_event 'violates PodSecurity'
  expected: {culprit: postgres, cause: AdmissionDenied, quote: PodSecurity}
limit-range:
  detail: A new LimitRange allows less memory than api asks for at its next restart
  inject: |
    echo '{"kind": "LimitRange", "apiVersion": "v1", "metadata": {"name": "ceiling"},
      "spec": {"limits": [{"type": "Container", "max": {"memory": "128Mi"}}]}}' | kubectl create --filename -
    use_recreate api; kubectl rollout restart deployment/api
  verify: has_event 'maximum memory usage'
  expected: {culprit: api, cause: AdmissionDenied, quote: 128Mi}
admission-webhook:
  detail: A policy webhook that fails closed has no Service, and the nginx pod is deleted
  inject: |
    kubectl create --filename - <<END
    kind: ValidatingWebhookConfiguration
    apiVersion: admissionregistration.k8s.io/v1
    metadata: {name: $NS}
    webhooks:
      - name: images.policy.lab.test
        clientConfig: {service: {namespace: policy, name: image-policy}}
        namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NS}}
        rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]
        sideEffects: None
        admissionReviewVersions: [v1]
    END
    until ! kubectl run probe --image none --dry-run=server; do sleep 1; done
    kubectl delete pods --selector app=nginx --wait=false
  verify: has_event 'failed calling webhook'
  revert: kubectl delete validatingwebhookconfiguration "$NS" --ignore-not-found
  expected: {culprit: nginx, cause: AdmissionDenied, quote: images.policy.lab.test}

# Scheduling
cpu-request:
  detail: postgres requests 250 cores instead of 250m
  inject: kubectl set resources statefulset/postgres --requests cpu=250 --limits cpu=500
  verify: has_field pods 'Insufficient cpu'
  expected: {culprit: postgres, cause: InsufficientCPU, quote: "250"}
memory-request:
  detail: redis requests 4096Gi instead of 4096Mi
  inject: kubectl set resources deployment/redis --requests memory=4096Gi --limits memory=4096Gi
  verify: has_field pods 'Insufficient memory'
  expected: {culprit: redis, cause: InsufficientMemory, quote: memory}
gpu-request:
  detail: A rolling update of api asks for a GPU, which no node has
  inject: kubectl set resources deployment/api --limits nvidia.com/gpu=1
  verify: has_field pods 'Insufficient nvidia.com/gpu'
  requests: succeed
  expected: {culprit: api, cause: InsufficientResource, quote: nvidia.com/gpu}
node-selector:
  detail: postgres selects a node label that no node has
  inject: "patch_pod statefulset/postgres '{nodeSelector: {disktype: nvme}}'"
  verify: has_field pods 'match Pod.s node affinity/selector'
  expected: {culprit: postgres, cause: NodeSelectorMismatch, quote: disktype}
node-affinity:
  detail: redis requires a zone that has no node
  inject: |
    patch_pod deployment/redis '{affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms:
      [{matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [west-1c]}]}]}}}}'
  verify: has_field pods 'match Pod.s node affinity/selector'
  expected: {culprit: redis, cause: NodeAffinityMismatch, quote: west-1c}
taint:
  detail: postgres moves to a dedicated node without tolerating its taint
  inject: "patch_pod statefulset/postgres '{nodeSelector: {kubernetes.io/hostname: node5}}'"
  verify: has_field pods 'untolerated taint'
  expected: {culprit: postgres, cause: UntoleratedTaint, quote: lab.cclh.dev/spare}
pod-anti-affinity:
  detail: nginx must run one pod per node, and is scaled beyond the number of nodes
  setup: |
    patch_pod deployment/nginx '{affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
      [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: nginx}}}]}}}'
  inject: kubectl scale deployment/nginx --replicas 6
  verify: has_field pods 'match pod anti-affinity rules'
  requests: succeed
  expected: {culprit: nginx, cause: PodAffinityConflict, quote: affinity}
pod-affinity:
  detail: redis must share a node with pods with a label that no pod has
  inject: |
    patch_pod deployment/redis '{affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
      [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: backend}}}]}}}'
  verify: has_field pods 'match pod affinity rules'
  expected: {culprit: redis, cause: PodAffinityConflict, quote: affinity}

# Storage
storage-class:
  detail: The new claim of redis names a StorageClass of another cluster
  inject: |
    create_claim redis-data 1Gi 'storageClassName: gp3'
    mount_redis_volume 'persistentVolumeClaim: {claimName: redis-data}'
  verify: has_event 'storageclass.*not found'
  expected: {culprit: redis, cause: StorageClassNotFound, quote: gp3}
claim-too-large:
  detail: The new claim of redis is larger than every volume
  inject: |
    create_claim redis-data 500Gi
    mount_redis_volume 'persistentVolumeClaim: {claimName: redis-data}'
  verify: has_event 'no persistent volumes available'
  expected: {culprit: redis, cause: NoMatchingVolume, quote: redis-data}
host-path:
  detail: redis mounts a directory that the node does not have
  inject: "mount_redis_volume 'hostPath: {path: /mnt/disks/redis, type: Directory}'"
  verify: has_event 'type check failed'
  expected: {culprit: redis, cause: VolumeMountFailed, quote: /mnt/disks/redis}
volume-owner:
  detail: redis runs as a user who may not write to its volume
  inject: |
    mount_redis_volume "hostPath: {path: /var/lib/redis/$NS, type: DirectoryOrCreate}" 'securityContext: {runAsUser: 1001}'
  verify: has_log redis 'Permission denied'
  expected: {culprit: redis, cause: VolumePermissionDenied, quote: Permission denied}
volume-full:
  detail: An export fills the volume to which api writes receipts
  inject: kubectl exec deployment/api -- sh -c '! cat /dev/zero >/var/receipts/export.csv'
  verify: has_log api 'No space left'
  expected: {culprit: api, cause: VolumeFull, quote: No space left on device}

# Start
image-tag:
  detail: A rolling update of api names a tag that was never pushed
  inject: kubectl set image deployment/api api=registry.lab.test/store/api:1.2
  verify: has_event 'Failed to pull.*not found'
  requests: succeed
  expected: {culprit: api, cause: ImageNotFound, quote: "api:1.2"}
image-name:
  detail: The repository of postgres is misspelled
  inject: kubectl set image statefulset/postgres postgres=registry.lab.test/library/postgress:15
  verify: has_event 'Failed to pull.*not found'
  expected: {culprit: postgres, cause: ImageNotFound, quote: postgress}
image-private:
  detail: redis moves to a private repository without a pull secret
  inject: kubectl set image deployment/redis redis=registry.lab.test/private/redis:7.0
  verify: has_event 'Failed to pull.*401'
  expected: {culprit: redis, cause: ImagePullUnauthorized, quote: "401"}
registry-down:
  detail: api moves to a registry that refuses connections
  inject: use_recreate api; kubectl set image deployment/api api=10.77.0.1:5443/store/api:1.1
  verify: has_event 'Failed to pull.*connection refused'
  expected: {culprit: api, cause: RegistryUnreachable, quote: connection refused}
secret-key:
  detail: A key of Secret database is renamed, and the api pod is deleted
  inject: |
    edit_object secret/database 's/^  password:/  postgres-password:/'
    kubectl delete pods --selector app=api --wait=false
  verify: has_field pods CreateContainerConfigError
  expected: {culprit: api, cause: MissingSecret, quote: find key password}
secret-volume:
  detail: The TLS Secret of payments is deleted, and so is its pod
  components: [web, payments]
  inject: kubectl delete secret payments-tls; kubectl delete pods --selector app=payments --wait=false
  verify: has_event 'secret .*payments-tls.* not found'
  expected: {culprit: payments, cause: MissingSecret, quote: payments-tls}
config-map:
  detail: A rolling update of nginx mounts a ConfigMap that was not applied
  inject: "patch_pod deployment/nginx '{volumes: [{name: config, configMap: {name: nginx-config-v2}}]}'"
  verify: has_event 'configmap .* not found'
  requests: succeed
  expected: {culprit: nginx, cause: MissingConfigMap, quote: nginx-config-v2}
migration:
  detail: A new init container of api alters a column that does not exist
  inject: |
    use_recreate api
    patch_pod deployment/api '{initContainers: [{name: migrate, image: registry.lab.test/library/postgres:15,
      command: [psql, "postgresql://app@postgres/postgres", --command, "UPDATE orders SET currency = 978"],
      env: [{name: PGPASSWORD, valueFrom: {secretKeyRef: {name: database, key: password}}}]}]}'
  verify: has_log postgres 'column .currency.* does not exist'
  expected: {culprit: api, cause: InitContainerFailed, quote: currency}
sidecar-port:
  detail: A new sidecar of api listens on the port of api
  inject: |
    use_recreate api
    patch_pod deployment/api '{initContainers: [{name: status-page, restartPolicy: Always, image: registry.lab.test/store/api:1.0,
      command: [httpd, -f, -p, "8000"], startupProbe: {tcpSocket: {port: 8000}, periodSeconds: 1, failureThreshold: 30}}]}'
  verify: has_log api 'in use'
  expected: {culprit: api, cause: PortConflict, quote: in use}
environment-value:
  detail: CACHE_TTL gets a unit, which api cannot parse
  inject: use_recreate api; kubectl set env deployment/api CACHE_TTL=5m
  verify: has_log api 'invalid literal'
  expected: {culprit: api, cause: ContainerCrashed, quote: invalid literal}
nginx-syntax:
  detail: The configuration of nginx gets a misspelled directive, and its pod is deleted
  inject: |
    edit_object configmap/nginx-config s/proxy_read_timeout/proxy_read_timout/
    kubectl delete pods --selector app=nginx --wait=false
  verify: has_log nginx 'unknown directive'
  expected: {culprit: nginx, cause: ContainerCrashed, quote: proxy_read_timout}
missing-executable:
  detail: The command of redis names a program that its image lacks
  inject: "patch_container deployment/redis 'command: [valkey-server]'"
  verify: has_field pods 'executable file not found'
  expected: {culprit: redis, cause: ContainerCrashed, quote: valkey-server}
planted-secrets:
  detail: A release of api with credentials in its manifest names a module that does not exist
  setup: |
    kubectl create configmap mailer --from-literal smtp=smtp://mailer:planted-in-url@postgres:25 --from-literal greeting=planted-in-value
    kubectl patch deployment/api --patch '
      metadata: {annotations: {deploy.lab.test/note: planted-in-annotation}}
      spec: {template: {metadata: {annotations: {deploy.lab.test/token: planted-in-pod-annotation}}, spec: {containers: [{name: api,
        env: [{name: STRIPE_KEY, value: planted-in-old-variable}, {name: SMTP_URL, valueFrom: {configMapKeyRef: {name: mailer, key: smtp}}}],
        args: [gunicorn, --bind, ":8000", --threads, "8", --env, API_TOKEN=planted-in-old-argument, "app:app"]}]}}}'
  inject: |
    use_recreate api
    patch_container deployment/api 'env: [{name: STRIPE_KEY, value: planted-in-variable}],
      args: [gunicorn, --bind, ":8000", --preload, --env, API_TOKEN=planted-in-argument, "store.wsgi:app"]'
  verify: has_log api 'No module named'
  expected: {culprit: api, cause: ContainerCrashed, quote: No module named}

# Running
memory-limit:
  detail: The memory limit of api is lowered to less than it needs to start
  inject: use_recreate api; kubectl set resources deployment/api --limits memory=32Mi
  verify: has_field pods OOMKilled
  expected: {culprit: api, cause: OOMKilled, quote: 32Mi}
cache-growth:
  detail: A client keeps writing large values to redis, which has no maxmemory
  inject: |
    kubectl run importer --image registry.lab.test/library/redis:7.0 --command -- \
      sh -c 'while sleep 2; do redis-cli -h redis SETRANGE "blob:$(date +%s)" 100000000 x; done'
  verify: has_field pods OOMKilled
  expected: {culprit: redis, cause: OOMKilled, quote: 256Mi}
cpu-limit:
  detail: The CPU limit of postgres is lowered to 10m
  inject: kubectl set resources statefulset/postgres --limits cpu=10m
  verify: is_rolled_out statefulset/postgres
  requests: slow
  expected: {culprit: postgres, cause: CPUThrottled, quote: 10m}
ephemeral-storage:
  detail: A release of redis unpacks more data than its ephemeral storage limit allows
  inject: |
    patch_container deployment/redis 'resources: {limits: {ephemeral-storage: 5Mi}},
      lifecycle: {postStart: {exec: {command: [dd, if=/dev/zero, of=/tmp/seed.rdb, bs=1M, count=20]}}}'
  verify: has_event '"reason":."Evicted"'
  expected: {culprit: redis, cause: Evicted, quote: ephemeral}
liveness-port:
  detail: nginx gets a liveness probe on a port that it does not listen on
  inject: |
    patch_container deployment/nginx 'livenessProbe: {httpGet: {path: /healthz, port: 80}, periodSeconds: 5}'
  verify: has_event 'failed liveness probe'
  expected: {culprit: nginx, cause: LivenessProbeFailed, quote: connection refused}
readiness-path:
  detail: The readiness probe of api asks for a path that it does not serve
  inject: "use_recreate api; patch_container deployment/api 'readinessProbe: {httpGet: {path: /ready}}'"
  verify: has_event 'statuscode. 404'
  expected: {culprit: api, cause: ReadinessProbeFailed, quote: "404"}
startup-probe:
  detail: api takes longer to start than its new startup probe allows
  inject: |
    use_recreate api
    patch_container deployment/api 'command: [sh, -c, "echo Loading the search index; sleep 40; exec gunicorn --bind :8000 app:app"],
      startupProbe: {httpGet: {path: /healthz, port: 8000}, periodSeconds: 3, failureThreshold: 3}'
  verify: has_event 'failed startup probe'
  expected: {culprit: api, cause: StartupProbeFailed, quote: connection refused}
scaled-to-zero:
  detail: redis is scaled to zero while api uses it
  inject: kubectl scale deployment/redis --replicas 0
  verify: has_log api 'connecting to redis'
  expected: {culprit: redis, cause: ScaledToZero}
broker-scaled-to-zero:
  detail: rabbitmq is scaled to zero, so api fails and worker crashes
  components: [web, queue]
  inject: kubectl scale statefulset/rabbitmq --replicas 0
  verify: has_log api AMQPConnectionError
  expected: {culprit: rabbitmq, cause: ScaledToZero}
cron-job:
  detail: The table to which CronJob billing writes is renamed
  components: [web, billing]
  inject: |
    run_sql 'ALTER TABLE invoices RENAME TO invoices_2026'
    kubectl create job billing-manual --from cronjob/billing
  verify: has_field jobs BackoffLimitExceeded
  requests: succeed
  expected: {culprit: billing, cause: JobFailed, quote: invoices}
job-deadline:
  detail: A Job exceeds its deadline
  inject: |
    kubectl create job reindex --image registry.lab.test/library/postgres:15 -- sh -c 'echo Rebuilding 14 indexes; sleep 600'
    kubectl patch job reindex --patch '{"spec": {"activeDeadlineSeconds": 20}}'
  verify: has_field jobs '"type":."Failed"'
  requests: succeed
  expected: {culprit: reindex, cause: JobFailed, quote: deadline}
