# Ingress web → nginx → api → postgres, redis
kind: Ingress
apiVersion: networking.k8s.io/v1
metadata: {name: web}
spec:
  rules:
    - host: store.lab.test
      http:
        paths: [{path: /, pathType: Prefix, backend: {service: {name: nginx, port: {number: 80}}}}]
---
kind: ConfigMap
apiVersion: v1
metadata: {name: nginx-config}
data:
  nginx.conf: |
    daemon off;
    user nginx;
    error_log stderr;
    events {}
    http {
      access_log /dev/stdout;
      server {
        listen 8080;
        location = /healthz { access_log off; return 200; }
        location / {
          proxy_pass http://api:8000;
          proxy_connect_timeout 2s;
          proxy_read_timeout 5s;
        }
      }
    }
---
kind: Service
apiVersion: v1
metadata: {name: nginx}
spec: {selector: {app: nginx}, ports: [{port: 80, targetPort: 8080}]}
---
kind: Deployment
apiVersion: apps/v1
metadata: {name: nginx}
spec:
  template:
    spec:
      containers:
        - name: nginx
          image: registry.lab.test/library/nginx:1.22
          command: [nginx]
          ports: [{containerPort: 8080}]
          volumeMounts: [{name: config, mountPath: /etc/nginx}]
          readinessProbe: {httpGet: {path: /healthz, port: 8080}, periodSeconds: 5, timeoutSeconds: 3}
          lifecycle: {preStop: {sleep: {seconds: 3}}}
      volumes: [{name: config, configMap: {name: nginx-config}}]
---
kind: ConfigMap
apiVersion: v1
metadata: {name: api-config}
data: {CACHE_TTL: "60", PAGE_SIZE: "20", REDIS_URL: "redis://redis:6379/0"}
---
kind: Secret
apiVersion: v1
metadata: {name: database}
stringData: {password: lab-database-password}
---
kind: Service
apiVersion: v1
metadata: {name: api}
spec: {selector: {app: api}, ports: [{port: 8000, targetPort: 8000}]}
---
kind: Deployment
apiVersion: apps/v1
metadata: {name: api}
spec:
  template:
    spec:
      containers:
        - name: api
          image: registry.lab.test/store/api:1.0
          ports: [{name: metrics, containerPort: 8000}]
          envFrom:
            - configMapRef: {name: api-config}
            - configMapRef: {name: broker-client, optional: true}
            - configMapRef: {name: payments-client, optional: true}
          env:
            - {name: DATABASE_URL, value: "postgresql://app@postgres:5432/postgres?connect_timeout=2"}
            - {name: PGPASSWORD, valueFrom: {secretKeyRef: {name: database, key: password}}}
          volumeMounts:
            - {name: receipts, mountPath: /var/receipts}
            - {name: payments-ca, mountPath: /etc/payments}
          readinessProbe: {httpGet: {path: /healthz, port: 8000}, periodSeconds: 5, timeoutSeconds: 3}
          lifecycle: {preStop: {sleep: {seconds: 3}}}
      volumes:
        - {name: receipts, emptyDir: {medium: Memory, sizeLimit: 8Mi}}
        - {name: payments-ca, configMap: {name: payments-ca, optional: true}}
---
kind: Service
apiVersion: v1
metadata: {name: postgres}
spec: {selector: {app: postgres}, ports: [{port: 5432}]}
---
kind: StatefulSet
apiVersion: apps/v1
metadata: {name: postgres}
spec:
  serviceName: postgres
  template:
    spec:
      containers:
        - name: postgres
          image: registry.lab.test/library/postgres:15
          command: [postgres]
          args:
            - --listen_addresses=*
            - --max_connections=20
            - --statement_timeout=2s
            - --shared_buffers=8MB
            - --fsync=off
            - --jit=off
          ports: [{containerPort: 5432}]
          readinessProbe: {tcpSocket: {port: 5432}, periodSeconds: 5, timeoutSeconds: 3}
---
kind: Service
apiVersion: v1
metadata: {name: redis}
spec: {selector: {app: redis}, ports: [{port: 6379}]}
---
kind: Deployment
apiVersion: apps/v1
metadata: {name: redis}
spec:
  strategy: {type: Recreate}
  template:
    spec:
      containers:
        - name: redis
          image: registry.lab.test/library/redis:7.0
          command: [redis-server]
          args: [--save, "", --protected-mode, "no", --hz, "1"]
          ports: [{containerPort: 6379}]
          readinessProbe: {tcpSocket: {port: 6379}, periodSeconds: 5, timeoutSeconds: 3}
