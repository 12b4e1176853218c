# Ingress web → frontend → customer, driver, route: Jaeger's demo, with traces.
kind: Ingress
apiVersion: networking.k8s.io/v1
metadata: {name: web}
spec:
  rules:
    - host: rides.lab.test
      http:
        paths: [{path: /, pathType: Prefix, backend: {service: {name: frontend, port: {number: 80}}}}]
---
# This version of the frontend calls only localhost, so a sidecar forwards its calls.
kind: ConfigMap
apiVersion: v1
metadata: {name: proxy-config}
data:
  nginx.conf: |
    daemon off;
    user nginx;
    error_log stderr;
    events {}
    http {
      access_log off;
      server { listen 8081; location / { proxy_pass http://customer:8081; } }
      server { listen 8082 http2; location / { grpc_pass driver:8082; } }
      server { listen 8083; location / { proxy_pass http://route:8083; } }
    }
---
kind: Service
apiVersion: v1
metadata: {name: customer}
spec: {selector: {app: customer}, ports: [{port: 8081}]}
---
kind: Deployment
apiVersion: apps/v1
metadata: {name: customer}
spec:
  template:
    spec:
      containers:
        - name: customer
          image: registry.lab.test/jaeger/hotrod:1.31
          command: [example-hotrod, customer]
          env:
            - {name: JAEGER_AGENT_HOST, value: 10.77.0.1}
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: JAEGER_TAGS, value: "k8s.namespace.name=$(NAMESPACE),k8s.pod.name=$(POD)"}
          ports: [{containerPort: 8081}]
          readinessProbe: {tcpSocket: {port: 8081}, periodSeconds: 5, timeoutSeconds: 3}
          lifecycle: {preStop: {sleep: {seconds: 3}}}
---
kind: Service
apiVersion: v1
metadata: {name: driver}
spec: {selector: {app: driver}, ports: [{port: 8082}]}
---
kind: Deployment
apiVersion: apps/v1
metadata: {name: driver}
spec:
  template:
    spec:
      containers:
        - name: driver
          image: registry.lab.test/jaeger/hotrod:1.31
          command: [example-hotrod, driver]
          env:
            - {name: JAEGER_AGENT_HOST, value: 10.77.0.1}
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: JAEGER_TAGS, value: "k8s.namespace.name=$(NAMESPACE),k8s.pod.name=$(POD)"}
          ports: [{containerPort: 8082}]
          readinessProbe: {tcpSocket: {port: 8082}, periodSeconds: 5, timeoutSeconds: 3}
          lifecycle: {preStop: {sleep: {seconds: 3}}}
---
kind: Service
apiVersion: v1
metadata: {name: route}
spec: {selector: {app: route}, ports: [{port: 8083}]}
---
kind: Deployment
apiVersion: apps/v1
metadata: {name: route}
spec:
  template:
    spec:
      containers:
        - name: route
          image: registry.lab.test/jaeger/hotrod:1.31
          command: [example-hotrod, route]
          env:
            - {name: JAEGER_AGENT_HOST, value: 10.77.0.1}
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: JAEGER_TAGS, value: "k8s.namespace.name=$(NAMESPACE),k8s.pod.name=$(POD)"}
          ports: [{containerPort: 8083}]
          readinessProbe: {tcpSocket: {port: 8083}, periodSeconds: 5, timeoutSeconds: 3}
          lifecycle: {preStop: {sleep: {seconds: 3}}}
---
kind: Service
apiVersion: v1
metadata: {name: frontend}
spec: {selector: {app: frontend}, ports: [{port: 80, targetPort: 8080}]}
---
kind: Deployment
apiVersion: apps/v1
metadata: {name: frontend}
spec:
  template:
    spec:
      containers:
        - name: frontend
          image: registry.lab.test/jaeger/hotrod:1.31
          command: [example-hotrod, frontend]
          env:
            - {name: JAEGER_AGENT_HOST, value: 10.77.0.1}
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: JAEGER_TAGS, value: "k8s.namespace.name=$(NAMESPACE),k8s.pod.name=$(POD)"}
          ports: [{containerPort: 8080}]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 5, timeoutSeconds: 3}
          lifecycle: {preStop: {sleep: {seconds: 3}}}
        - name: proxy
          image: registry.lab.test/library/nginx:1.22
          command: [nginx]
          volumeMounts: [{name: config, mountPath: /etc/nginx}]
      volumes: [{name: config, configMap: {name: proxy-config}}]
