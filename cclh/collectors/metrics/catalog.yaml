# The built-in metric queries. An exporter is used if Prometheus has its `probe` metric under one of
# its `schemes`, which name the labels that identify a series' pod, service or node. Every matching
# scheme with a `pod` is used, so their filters must be disjoint. Any other scheme is used only if
# no earlier one matches.
#
# In a query, $scope restricts a selector to the request, $by lists the scheme's labels, and $rate
# and $window depend on the probe's sampling interval, which requires a counter as the probe.

schemes:
  pods: &pods
    - &resource {namespace: k8s_namespace_name, pod: k8s_pod_name}
    # A scrape without honor_labels renames the exporter's labels and replaces them with
    # those of the exporter's pod, as does the scrape of an OpenTelemetry Collector.
    - &exported {namespace: exported_namespace, pod: exported_pod, filter: 'k8s_namespace_name=""'}
    - {namespace: namespace, pod: pod, filter: 'k8s_namespace_name="",exported_namespace=""'}
    - {namespace: kubernetes_namespace, pod: kubernetes_pod_name, filter: 'k8s_namespace_name="",namespace=""'}
  # Series that a Collector relays do not belong to its pod. They have an exported_job or, under
  # honor_labels, a job that `excludeRelayed` finds.
  instrumented: &instrumented
    - *resource
    - *exported
    - {namespace: namespace, pod: pod, filter: 'k8s_namespace_name="",exported_namespace="",exported_job=""', excludeRelayed: true}
    - {namespace: kubernetes_namespace, pod: kubernetes_pod_name, filter: 'k8s_namespace_name="",namespace="",exported_job=""', excludeRelayed: true}
    - {namespace: k8s_namespace_name, pod: k8s_pod_name, filter: 'k8s_pod_name="",exported_pod=""', viaTargetInfo: true}
  nodes: &nodes
    - {node: node}
    - {node: instance}

exporters:
  - name: cAdvisor
    probe: container_cpu_usage_seconds_total
    schemes: *pods
    # Rates precede max: a restart starts a new series, and a second scrape job duplicates series.
    queries:
      - name: cpu_cores
        family: cpu
        query: sum by ($by) (max by ($by, container) ($rate(container_cpu_usage_seconds_total{$scope,container!="",container!="POD"}[$window])))
      - name: cpu_throttled_ratio
        family: cpu
        query: max by ($by) ($rate(container_cpu_cfs_throttled_periods_total{$scope,container!=""}[$window]) / ($rate(container_cpu_cfs_periods_total{$scope,container!=""}[$window]) > 0))
      - name: memory_working_set_bytes
        family: memory
        query: sum by ($by) (max by ($by, container) (last_over_time(container_memory_working_set_bytes{$scope,container!="",container!="POD"}[$window])))
      - name: memory_rss_bytes
        family: memory
        query: sum by ($by) (max by ($by, container) (last_over_time(container_memory_rss{$scope,container!="",container!="POD"}[$window])))
      - name: disk_read_bytes_per_second
        family: disk
        query: sum by ($by) (max by ($by, container, device) ($rate(container_fs_reads_bytes_total{$scope,container!="",container!="POD"}[$window])))
      - name: disk_write_bytes_per_second
        family: disk
        query: sum by ($by) (max by ($by, container, device) ($rate(container_fs_writes_bytes_total{$scope,container!="",container!="POD"}[$window])))
      # Only the sandbox has network series, so these must not filter by container.
      - name: network_receive_bytes_per_second
        family: network
        query: sum by ($by) (max by ($by, interface) ($rate(container_network_receive_bytes_total{$scope}[$window])))
      - name: network_transmit_bytes_per_second
        family: network
        query: sum by ($by) (max by ($by, interface) ($rate(container_network_transmit_bytes_total{$scope}[$window])))
      - name: network_dropped_packets_per_second
        family: network
        query: sum by ($by) (max by ($by, interface) ($rate(container_network_receive_packets_dropped_total{$scope}[$window]) + $rate(container_network_transmit_packets_dropped_total{$scope}[$window])))
      - name: network_errors_per_second
        family: network
        query: sum by ($by) (max by ($by, interface) ($rate(container_network_receive_errors_total{$scope}[$window]) + $rate(container_network_transmit_errors_total{$scope}[$window])))

  - name: kube-state-metrics
    probe: kube_pod_container_status_restarts_total
    schemes: *pods
    queries:
      - name: restarts
        family: lifecycle
        # A native sidecar is an init container.
        query: sum by ($by) (max by ($by, container) (kube_pod_container_status_restarts_total{$scope}) or max by ($by, container) (kube_pod_init_container_status_restarts_total{$scope}))
      # Exclude the pods of completed Jobs, which are not ready but healthy. Their phase
      # stays Running until their sidecars have stopped.
      - name: not_ready
        family: lifecycle
        query: (1 - max by ($by) (kube_pod_status_ready{$scope,condition="true"})) unless max by ($by) (kube_pod_status_phase{$scope,phase="Succeeded"} == 1) unless (max by ($by) (kube_pod_container_status_terminated_reason{$scope,reason="Completed"} == 1) and max by ($by) (kube_pod_info{$scope,created_by_kind="Job"}))

  - name: scrape health
    probe: up
    schemes: *pods
    queries:
      - name: scrape_failing
        family: lifecycle
        query: 1 - max by ($by) (up{$scope})

  - name: cAdvisor (nodes)
    probe: container_cpu_usage_seconds_total
    filter: id="/"
    schemes: *nodes
    queries:
      - name: node_cpu_cores
        family: cpu
        query: max by ($by) ($rate(container_cpu_usage_seconds_total{$scope}[$window]))
      - name: node_memory_working_set_bytes
        family: memory
        query: max by ($by) (last_over_time(container_memory_working_set_bytes{$scope}[$window]))

  - name: node-exporter
    probe: node_cpu_seconds_total
    probeFilter: mode="idle",cpu=~"0|"
    schemes: &node_exporter
      - {node: node}
      - {node: instance}
      - {node: k8s_node_name}
      - {node: kubernetes_node}
    queries:
      - name: node_cpu_busy_ratio
        family: cpu
        query: clamp_min(1 - avg by ($by) ($rate(node_cpu_seconds_total{$scope,mode="idle"}[$window])), 0)
      - name: node_memory_used_ratio
        family: memory
        query: max by ($by) (1 - node_memory_MemAvailable_bytes{$scope} / node_memory_MemTotal_bytes{$scope})
      - name: node_disk_busy_ratio
        family: disk
        query: max by ($by) ($rate(node_disk_io_time_seconds_total{$scope}[$window]))
      - name: node_tcp_retransmits_per_second
        family: network
        query: max by ($by) ($rate(node_netstat_Tcp_RetransSegs{$scope}[$window]))

  # Pressure stall information: the fraction of time spent waiting, minus 0.1 (a guess at the
  # highest healthy level). Its family is `other` because the cause is often another pod on the
  # node: with the family `cpu`, the shipped model ranks the waiting pod first.
  - name: pressure
    probe: container_pressure_cpu_waiting_seconds_total
    isSparse: true
    schemes: *pods
    queries:
      - name: cpu_pressure_excess_ratio
        family: other
        query: clamp_min(max by ($by) ($rate(container_pressure_cpu_waiting_seconds_total{$scope,container!="",container!="POD"}[$window])) - 0.1, 0)
      - name: memory_pressure_excess_ratio
        family: other
        query: clamp_min(max by ($by) ($rate(container_pressure_memory_waiting_seconds_total{$scope,container!="",container!="POD"}[$window])) - 0.1, 0)
      - name: io_pressure_excess_ratio
        family: other
        query: clamp_min(max by ($by) ($rate(container_pressure_io_waiting_seconds_total{$scope,container!="",container!="POD"}[$window])) - 0.1, 0)

  - name: pressure (nodes)
    probe: node_pressure_cpu_waiting_seconds_total
    isSparse: true
    schemes: *node_exporter
    queries:
      - name: node_cpu_pressure_excess_ratio
        family: other
        query: clamp_min(max by ($by) ($rate(node_pressure_cpu_waiting_seconds_total{$scope}[$window])) - 0.1, 0)
      - name: node_memory_pressure_excess_ratio
        family: other
        query: clamp_min(max by ($by) ($rate(node_pressure_memory_waiting_seconds_total{$scope}[$window])) - 0.1, 0)
      - name: node_io_pressure_excess_ratio
        family: other
        query: clamp_min(max by ($by) ($rate(node_pressure_io_waiting_seconds_total{$scope}[$window])) - 0.1, 0)

  - name: kube-state-metrics (nodes)
    probe: kube_node_status_condition
    schemes: [{node: node}]
    queries:
      - name: node_not_ready
        family: lifecycle
        query: 1 - max by ($by) (kube_node_status_condition{$scope,condition="Ready",status="true"})

  - name: scrape health (nodes)
    probe: up
    schemes: *nodes
    queries:
      - name: node_scrape_failing
        family: lifecycle
        query: 1 - max by ($by) (up{$scope})

# Each entry gives PREFIX_requests_per_second, _error_ratio, _latency_mean_seconds and
# _latency_p95_seconds. The histogram may be classic or native, and `seconds` is the length of its
# unit; `secondsHistogram` is its name when it is exported in seconds instead. `count` defaults to
# the histogram's; with a `count`, the histogram may be absent. With `isCountOptional`, a pod that
# lacks `count` is counted by its histogram. With `isProbedByName`, the schemes are probed only if
# Prometheus has the metric at all.
# A request failed if it matches any of `failures`. `peer` lists the labels that may name the
# callee, in order of preference; NAME.NAMESPACE joins two of them.
requests:
  - &http
    name: OpenTelemetry HTTP
    prefix: http_server
    histogram: http_server_request_duration_seconds
    schemes: *instrumented
    failures: ['http_response_status_code=~"5.."', 'error_type!=""']
  - <<: *http
    prefix: http_client
    histogram: http_client_request_duration_seconds
    # A client marks 4xx as errors too, but they are caused by the caller.
    failures: ['http_response_status_code=~"5.."', 'error_type!~"|4.."']
    peer: [server_address]
  - &old_http
    name: OpenTelemetry HTTP
    prefix: http_server_old
    histogram: http_server_duration_milliseconds
    seconds: 0.001
    schemes: *instrumented
    failures: ['http_status_code=~"5.."']
  - <<: *old_http
    prefix: http_client_old
    histogram: http_client_duration_milliseconds
    failures: ['http_status_code=~"5..|"']
    peer: [net_peer_name]

  # UNKNOWN, DEADLINE_EXCEEDED, UNIMPLEMENTED, INTERNAL, UNAVAILABLE and DATA_LOSS
  - &rpc
    name: OpenTelemetry RPC
    prefix: rpc_server
    histogram: rpc_server_call_duration_seconds
    schemes: *instrumented
    failures:
      - rpc_status_code=~"UNKNOWN|DEADLINE_EXCEEDED|UNIMPLEMENTED|INTERNAL|UNAVAILABLE|DATA_LOSS"
      # Its name before version 1.45 of the semantic conventions.
      - rpc_response_status_code=~"UNKNOWN|DEADLINE_EXCEEDED|UNIMPLEMENTED|INTERNAL|UNAVAILABLE|DATA_LOSS"
      - error_type!="",rpc_status_code="",rpc_response_status_code=""
  - <<: *rpc
    prefix: rpc_client
    histogram: rpc_client_call_duration_seconds
    peer: [server_address]
  - &old_rpc
    name: OpenTelemetry RPC
    prefix: rpc_server_old
    histogram: rpc_server_duration_milliseconds
    seconds: 0.001
    schemes: *instrumented
    failures: ['rpc_grpc_status_code=~"2|4|12|13|14|15"']
  - <<: *old_rpc
    prefix: rpc_client_old
    histogram: rpc_client_duration_milliseconds
    peer: [server_address, net_peer_name]

  - name: OpenTelemetry database
    prefix: db_client
    histogram: db_client_operation_duration_seconds
    schemes: *instrumented
    failures: ['error_type!=""']
    peer: [server_address]

  - name: Micrometer
    prefix: micrometer_server
    histogram: http_server_requests_seconds
    schemes: *instrumented
    failures: ['status=~"5.."']
  - name: Micrometer
    prefix: micrometer_client
    histogram: http_client_requests_seconds
    schemes: *instrumented
    # The two words are the status of a request that got no response.
    failures: ['status=~"5..|CLIENT_ERROR|IO_ERROR"']
    peer: [client_name, clientName]
  - name: Micrometer
    prefix: micrometer_grpc_server
    histogram: grpc_server_processing_duration_seconds
    schemes: *instrumented
    filter: service!="grpc.health.v1.Health"
    failures: ['statusCode=~"UNKNOWN|DEADLINE_EXCEEDED|UNIMPLEMENTED|INTERNAL|UNAVAILABLE|DATA_LOSS"']

  - name: Flask
    prefix: flask_server
    histogram: flask_http_request_duration_seconds
    schemes: *instrumented
    failures: ['status=~"5.."']
  - name: Django
    prefix: django_server
    count: django_http_responses_total_by_status_total
    histogram: django_http_requests_latency_seconds_by_view_method
    schemes: *instrumented
    failures: ['status=~"5.."']
  # The conventional names. With the FastAPI instrumentator and promhttp the counter has the status;
  # express-prom-bundle (prom-client) and prometheus-net have it on the histogram.
  - name: HTTP middleware
    prefix: middleware_server
    count: http_requests_total
    isCountOptional: true
    histogram: http_request_duration_seconds
    schemes: *instrumented
    failures: ['code=~"5.."', 'status=~"5.."', 'status_code=~"5.."']
  # go-grpc-prometheus writes DeadlineExceeded, and its ports to other languages DEADLINE_EXCEEDED.
  - &grpc
    name: gRPC middleware
    prefix: grpc_server
    count: grpc_server_handled_total
    histogram: grpc_server_handling_seconds
    schemes: *instrumented
    filter: grpc_service!="grpc.health.v1.Health"
    failures: ['grpc_code=~"(?i)unknown|deadline_?exceeded|unimplemented|internal|unavailable|data_?loss"']
  - <<: *grpc
    prefix: grpc_client
    count: grpc_client_handled_total
    histogram: grpc_client_handling_seconds
    peer: [server_address]

  # A controller's series are attributed to the backend. A ServiceMonitor renames their `service`
  # and `namespace` labels unless it has honorLabels.
  - name: ingress-nginx
    prefix: ingress_nginx_server
    count: nginx_ingress_controller_requests
    histogram: nginx_ingress_controller_request_duration_seconds
    isProbedByName: true
    schemes:
      - {namespace: exported_namespace, service: exported_service}
      - {namespace: exported_namespace, service: service}
      - {namespace: namespace, service: service, filter: 'exported_namespace=""'}
    failures: ['status=~"5.."']
  - name: Traefik
    prefix: traefik_server
    count: traefik_service_requests_total
    histogram: traefik_service_request_duration_seconds
    isProbedByName: true
    schemes:
      - {service: exported_service, hasNamespacePrefix: true}
      - {service: service, hasNamespacePrefix: true}
    failures: ['code=~"5.."']

  # Client and server both report each request, so each entry selects one reporter.
  - &istio
    name: Istio
    prefix: istio_server
    count: istio_requests_total
    histogram: istio_request_duration_milliseconds
    seconds: 0.001
    filter: reporter="destination"
    schemes:
      - {namespace: namespace, pod: pod}
      - {namespace: kubernetes_namespace, pod: kubernetes_pod_name, filter: 'namespace=""'}
      - {namespace: destination_workload_namespace, service: destination_workload}
    failures: ['response_code=~"5..|0"', 'grpc_response_status=~"2|4|12|13|14|15"']
  - <<: *istio
    prefix: istio_client
    filter: reporter="source"
    schemes:
      - {namespace: namespace, pod: pod}
      - {namespace: kubernetes_namespace, pod: kubernetes_pod_name, filter: 'namespace=""'}
      - {namespace: source_workload_namespace, service: source_workload}
    peer: &istio_peer [destination_workload.destination_workload_namespace, destination_service]
  # In ambient mode a waypoint reports for both client and server.
  - <<: *istio
    prefix: istio_waypoint_server
    filter: reporter="waypoint"
    schemes: [{namespace: destination_workload_namespace, service: destination_workload}]
  - <<: *istio
    prefix: istio_waypoint_client
    filter: reporter="waypoint"
    schemes: [{namespace: source_workload_namespace, service: source_workload}]
    peer: *istio_peer

  - &linkerd
    name: Linkerd
    prefix: linkerd_server
    count: response_total
    histogram: response_latency_ms
    seconds: 0.001
    filter: direction="inbound"
    schemes: *pods
    failures: ['classification="failure"']
  - <<: *linkerd
    prefix: linkerd_client
    filter: direction="outbound"
    peer: [dst_deployment.dst_namespace, dst_service.dst_namespace, authority]

  # Derived from spans, these carry a pod or a namespace only if the installer added the dimension.
  # Series that name no namespace, or only their scraped Collector's, are matched by service name,
  # unless another namespace has that name too.
  - &spans
    name: span metrics
    prefix: span_server
    count: traces_span_metrics_calls_total
    histogram: traces_span_metrics_duration_milliseconds
    secondsHistogram: traces_span_metrics_duration_seconds
    seconds: 0.001
    filter: span_kind=~"SPAN_KIND_(SERVER|CONSUMER)"
    schemes:
      - {namespace: k8s_namespace_name, pod: k8s_pod_name}
      - {namespace: k8s_namespace_name, service: service_name}
      - {namespace: exported_namespace, service: service_name}
      - {namespace: namespace, service: service_name, filter: 'k8s_namespace_name="",pod=""'}
      - {service: service_name, filter: 'k8s_namespace_name="",namespace=""'}
      - {service: service_name, filter: 'k8s_namespace_name="",exported_namespace="",pod!=""'}
    failures: ['status_code="STATUS_CODE_ERROR"', 'otel_status_code="ERROR"']
  - <<: *spans
    prefix: span_server_old
    count: calls_total
    histogram: duration_milliseconds
    secondsHistogram: duration_seconds
  - <<: *spans
    prefix: tempo_span_server
    count: traces_spanmetrics_calls_total
    histogram: traces_spanmetrics_latency
    secondsHistogram: ""
    seconds: 1
    schemes:
      - {namespace: k8s_namespace_name, pod: k8s_pod_name}
      - {namespace: k8s_namespace_name, service: service}
      - {namespace: namespace, service: service, filter: 'k8s_namespace_name=""'}
      - {service: service, filter: 'k8s_namespace_name="",namespace=""'}

  - &graph
    name: service graph
    isProbedByName: true
    prefix: graph_server
    count: traces_service_graph_request_total
    failed: traces_service_graph_request_failed_total
    histogram: traces_service_graph_request_server_seconds
    schemes:
      - {namespace: server_k8s_namespace_name, service: server}
      - {namespace: k8s_namespace_name, service: server}
      - {service: server, filter: 'server_k8s_namespace_name="",k8s_namespace_name=""'}
  - <<: *graph
    prefix: graph_client
    histogram: traces_service_graph_request_client_seconds
    schemes:
      - {namespace: client_k8s_namespace_name, service: client}
      - {namespace: k8s_namespace_name, service: client}
      - {service: client, filter: 'client_k8s_namespace_name="",k8s_namespace_name=""'}
    peer: [server.server_k8s_namespace_name, server]
