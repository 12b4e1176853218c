# api → rabbitmq → worker → postgres
kind: ConfigMap
apiVersion: v1
metadata: {name: broker-client}
data: {BROKER_URL: "amqp://store:lab-broker-password@rabbitmq:5672/%2F?blocked_connection_timeout=2"}
---
kind: ConfigMap
apiVersion: v1
metadata: {name: rabbitmq-config}
data:
  # The Erlang format, because translating rabbitmq.conf costs seconds of CPU time.
  advanced.config: |
    [{rabbit, [{default_user, <<"store">>}, {default_pass, <<"lab-broker-password">>}]}].
---
kind: Service
apiVersion: v1
metadata: {name: rabbitmq}
spec: {selector: {app: rabbitmq}, ports: [{port: 5672}]}
---
kind: StatefulSet
apiVersion: apps/v1
metadata: {name: rabbitmq}
spec:
  serviceName: rabbitmq
  template:
    spec:
      containers:
        - name: rabbitmq
          image: registry.lab.test/library/rabbitmq:3.10
          command: [rabbitmq-server]
          env:
            - {name: RABBITMQ_NODENAME, value: rabbit@localhost}
            - {name: RABBITMQ_LOGS, value: "-"}
            # One scheduler and no busy waiting.
            - {name: ERL_FLAGS, value: +S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none}
          ports: [{containerPort: 5672}]
          volumeMounts: [{name: config, mountPath: /etc/rabbitmq}]
          resources: {limits: {cpu: "1", memory: 512Mi}}
          # Not rabbitmq-diagnostics, which starts an Erlang VM for each probe.
          readinessProbe: {tcpSocket: {port: 5672}, periodSeconds: 5, timeoutSeconds: 3}
      volumes: [{name: config, configMap: {name: rabbitmq-config}}]
---
kind: Deployment
apiVersion: apps/v1
metadata: {name: worker}
spec:
  template:
    spec:
      initContainers:
        - name: wait-for-broker
          image: registry.lab.test/store/api:1.0
          command: [sh, -c, "until nc rabbitmq 5672 </dev/null; do sleep 2; done"]
      containers:
        - name: worker
          image: registry.lab.test/store/api:1.0
          command: [python, worker.py]
          envFrom: [{configMapRef: {name: broker-client}}]
          env:
            - {name: DATABASE_URL, value: "postgresql://app@postgres:5432/postgres?connect_timeout=2"}
            - {name: PGPASSWORD, valueFrom: {secretKeyRef: {name: database, key: password}}}
