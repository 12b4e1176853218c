image: localhost/shop:lab
databaseImage: localhost/tools:lab
# Requests per second at the frontend.
rate: 4
replicas:
  frontend: 2
  catalog: 2
  cart: 2
  checkout: 2
  payment: 2
  shipping: 1
# Seconds per request, by service, to run it near its capacity.
processingSeconds: {}
# Span export endpoints. An empty value disables that exporter.
zipkinEndpoint: http://10.77.0.1:9411/api/v2/spans
otlpEndpoint: ""
# As in OTEL_EXPORTER_OTLP_HEADERS, e.g. authorization=Bearer%20TOKEN
otlpHeaders: ""
# Also schedule replicas on the lab's tainted spare node.
useSpareNode: false
