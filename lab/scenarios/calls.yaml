# Faults between a client and a server. catalog.py describes the fields.

# Routing
service-selector:
  detail: Service api selects a label that its pods do not have
  inject: kubectl set selector service/api app=api,tier=backend
  verify: has_log nginx 'connect.. failed|upstream timed out'
  expected: {culprit: api, cause: ServiceSelectorMismatch, quote: tier}
service-port:
  detail: Service redis forwards to a port that redis does not listen on
  inject: "kubectl patch service/redis --patch 'spec: {ports: [{port: 6379, targetPort: 6380}]}'"
  verify: has_log api 'connecting to redis'
  expected: {culprit: redis, cause: ServicePortMismatch, quote: "6380"}
service-protocol:
  detail: Service postgres is changed to UDP
  inject: "edit_object service/postgres 's/protocol: TCP/protocol: UDP/'"
  verify: has_log api 'connection timeout|connection failed'
  expected: {culprit: postgres, cause: ServiceProtocolMismatch, quote: UDP}
ingress-backend:
  detail: The Service of nginx is recreated under another name, and the Ingress is not updated
  inject: kubectl delete service/nginx; kubectl expose deployment/nginx --name nginx-http --port 80 --target-port 8080
  verify: "! has_field service/nginx clusterIP"
  expected: {culprit: "*", cause: RouteBackendMissing, quote: nginx}
network-policy:
  detail: A NetworkPolicy admits only billing to postgres, and nftables enforces it
  inject: |
    kubectl create --filename - <<END
    kind: NetworkPolicy
    apiVersion: networking.k8s.io/v1
    metadata: {name: database-clients}
    spec:
      podSelector: {matchLabels: {app: postgres}}
      ingress: [{from: [{podSelector: {matchLabels: {app: billing}}}]}]
    END
    start_fault postgres-0 partition "$(kubectl get pods --selector app=api --output 'jsonpath={.items[0].status.podIP}')"
  verify: has_log api 'connection timeout'
  expected: {culprit: postgres, alternative_culprit: api, cause: NetworkPolicyBlocked, quote: database-clients}
dns-policy:
  detail: api uses the resolver of its node, which knows no Service
  inject: "patch_pod deployment/api '{dnsPolicy: Default}'"
  verify: has_log api 'name resolution|not known'
  expected: {culprit: api, cause: DNSFailure, quote: name resolution}
database-port:
  detail: api is given the port of a connection pooler that is not deployed
  inject: kubectl set env deployment/api 'DATABASE_URL=postgresql://app@postgres:6432/postgres?connect_timeout=2'
  verify: has_log api 'connection timeout|connection failed'
  expected: {culprit: api, cause: WrongAddress, quote: "6432"}
cache-host:
  detail: ConfigMap api-config names a Redis Service that does not exist, and api is restarted
  inject: edit_object configmap/api-config s,//redis:,//redis-master:,; kubectl rollout restart deployment/api
  verify: has_log api 'connecting to redis-master'
  expected: {culprit: api, cause: WrongAddress|DNSFailure, quote: redis-master}
upstream-port:
  detail: nginx reloads a configuration with the wrong port for api
  inject: edit_object configmap/nginx-config s/api:8000/api:5000/; reload_nginx nginx api:5000
  verify: has_log nginx ':5000/'
  expected: {culprit: nginx, cause: WrongAddress, quote: "5000"}
hotrod-selector:
  detail: Service route of HotROD selects no pod
  components: [hotrod]
  inject: kubectl set selector service/route app=routing
  verify: has_log frontend 'connect.. failed|upstream timed out'
  expected: {culprit: route, cause: ServiceSelectorMismatch, quote: routing}

# Dependency
database-password:
  detail: Secret database gets a password that postgres does not know, and api is restarted
  inject: |
    kubectl patch secret/database --patch 'stringData: {password: lab-rotated-password}'
    kubectl rollout restart deployment/api
  verify: has_log api 'password authentication failed'
  expected: {culprit: api, cause: AuthenticationFailed, quote: password authentication failed}
cache-password:
  detail: A release of redis requires a password that api does not send
  inject: "patch_container deployment/redis 'args: [--save, \"\", --requirepass, lab-cache-password]'"
  verify: has_log api AuthenticationError
  expected: {culprit: redis, cause: AuthenticationFailed, quote: uthenticat}
broker-password:
  detail: A rolling update of worker has a wrong broker password, so it crashes
  components: [web, queue]
  inject: kubectl set env deployment/worker BROKER_URL=amqp://store:lab-outdated-password@rabbitmq:5672/%2F
  verify: has_log worker ACCESS_REFUSED
  requests: succeed
  expected: {culprit: worker, cause: AuthenticationFailed, quote: ACCESS_REFUSED}
table-privilege:
  detail: The role of api loses the privilege to insert orders
  inject: run_sql 'REVOKE INSERT ON orders FROM app'
  verify: has_log api 'permission denied for table'
  expected: {culprit: postgres, cause: PermissionDenied, quote: permission denied for table orders}
certificate-expired:
  detail: payments restarts with an expired certificate
  components: [web, payments]
  inject: issue_certificate payments -1; kubectl rollout restart deployment/payments
  verify: has_log api 'certificate has expired'
  expected: {culprit: payments, cause: CertificateInvalid, quote: certificate has expired}
rate-limit:
  detail: payments reloads a rate limit of 6 requests a minute instead of 600
  components: [web, payments]
  inject: edit_object configmap/payments-config s,600r/m,6r/m,; reload_nginx payments rate=6r/m
  verify: has_log api 'Too Many Requests'
  expected: {culprit: payments, cause: RateLimited, quote: "429"}
database-connections:
  detail: Idle sessions take all connection slots of postgres
  inject: |
    kubectl exec postgres-0 -- sh -c 'for i in $(seq 18); do (sleep 600 | psql) >/dev/null 2>&1 & done'
  verify: has_log api 'connection slots|too many clients'
  expected: {culprit: postgres, cause: ConnectionLimitReached, quote: connection slots}
cache-connections:
  detail: Subscribers take all connections that redis allows
  inject: |
    run_redis CONFIG SET maxclients 4
    kubectl exec deployment/redis -- sh -c 'for i in $(seq 6); do redis-cli SUBSCRIBE prices >/dev/null 2>&1 & done'
  verify: has_log api 'max number of clients'
  expected: {culprit: redis, cause: ConnectionLimitReached, quote: max number of clients}
database-read-only:
  detail: postgres is left read-only after maintenance
  inject: run_sql 'ALTER DATABASE postgres SET default_transaction_read_only = on'
  verify: has_log api 'read-only transaction'
  expected: {culprit: postgres, cause: DependencyReadOnly, quote: read-only transaction}
cache-replica:
  detail: redis is demoted to a replica, as in a failover
  inject: run_redis REPLICAOF 127.0.0.1 6380
  verify: has_log api 'read only replica'
  expected: {culprit: redis, cause: DependencyReadOnly, quote: read only replica}
cache-memory:
  detail: redis reaches maxmemory and may not evict
  inject: run_redis CONFIG SET maxmemory 8mb; run_redis SETRANGE export 10000000 x
  verify: has_log api maxmemory
  expected: {culprit: redis, cause: DependencyOutOfMemory, quote: maxmemory}
broker-memory:
  detail: The memory alarm of rabbitmq blocks publishers
  components: [web, queue]
  inject: kubectl exec rabbitmq-0 -- rabbitmqctl set_vm_memory_high_watermark absolute 20MB
  verify: has_log api ConnectionBlockedTimeout
  expected: {culprit: rabbitmq, cause: DependencyOutOfMemory, quote: memory}
table-lock:
  detail: An idle transaction holds an exclusive lock on the table orders
  inject: |
    kubectl exec postgres-0 -- sh -c '({ echo "BEGIN; LOCK orders;"; sleep 600; } | psql) >/dev/null 2>&1 &'
  verify: has_log api 'statement timeout'
  expected: {culprit: postgres, cause: DependencyTimeout, quote: statement timeout}
cache-paused:
  detail: redis accepts connections and replies to no command
  inject: run_redis CLIENT PAUSE 600000
  verify: has_log api 'Timeout reading'
  expected: {culprit: redis, cause: DependencyTimeout, quote: Timeout reading}

# Change
page-size:
  detail: A release of api has a PAGE_SIZE that fails only when orders are listed
  inject: kubectl set env deployment/api PAGE_SIZE=all
  verify: has_log api 'invalid literal'
  expected: {culprit: api, cause: ConfigChanged, quote: PAGE_SIZE}
hotrod-slow-query:
  detail: A release of customer takes 1100 ms for its query instead of 300 ms
  components: [hotrod]
  inject: "patch_container deployment/customer 'args: [--fix-db-query-delay, 1100ms]'"
  verify: is_rolled_out deployment/customer
  requests: slow
  expected: {culprit: customer, cause: ConfigChanged, quote: 1100ms}
