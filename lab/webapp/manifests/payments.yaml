# api → payments, over TLS. `issue_certificate` in lab/scenarios/functions.sh creates payments-tls.
kind: ConfigMap
apiVersion: v1
metadata: {name: payments-client}
data: {PAYMENTS_URL: "https://payments/charge", REQUESTS_CA_BUNDLE: /etc/payments/ca.crt}
---
kind: ConfigMap
apiVersion: v1
metadata: {name: payments-config}
data:
  nginx.conf: |
    daemon off;
    user nginx;
    error_log stderr;
    events {}
    http {
      access_log /dev/stdout;
      limit_req_zone $binary_remote_addr zone=clients:1m rate=600r/m;
      limit_req_status 429;
      server {
        listen 8443 ssl;
        ssl_certificate /etc/tls/tls.crt;
        ssl_certificate_key /etc/tls/tls.key;
        location / { limit_req zone=clients burst=3 nodelay; try_files /none @accepted; }
        location @accepted { return 200 '{"status": "accepted"}'; }
      }
    }
---
kind: Service
apiVersion: v1
metadata: {name: payments}
spec: {selector: {app: payments}, ports: [{port: 443, targetPort: 8443}]}
---
kind: Deployment
apiVersion: apps/v1
metadata: {name: payments}
spec:
  template:
    spec:
      containers:
        - name: nginx
          image: registry.lab.test/library/nginx:1.22
          command: [nginx]
          ports: [{containerPort: 8443}]
          volumeMounts: [{name: config, mountPath: /etc/nginx}, {name: tls, mountPath: /etc/tls}]
          readinessProbe: {tcpSocket: {port: 8443}, periodSeconds: 5, timeoutSeconds: 3}
          lifecycle: {preStop: {sleep: {seconds: 3}}}
      volumes:
        - {name: config, configMap: {name: payments-config}}
        - {name: tls, secret: {secretName: payments-tls}}
