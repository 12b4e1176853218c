# Changes to nodes and the control plane, which every namespace would see. They run one at a time,
# in this order, and each pins api to a node of its own. catalog.py describes the fields.
kubelet-down:
  detail: The kubelet stops on the node of api
  is_exclusive: true
  setup: pin_to_node deployment/api node5
  inject: lab stop node5 kubelet
  verify: has_field node/node5 NodeStatusUnknown
  revert: lab start node5 kubelet; kubectl wait node/node5 --for condition=Ready --timeout 120s
  expected: {culprit: node5, cause: KubeletUnavailable, quote: stopped posting}
runtime-down:
  detail: containerd stops on the node of api, whose old pod keeps serving while its restart is stuck
  is_exclusive: true
  setup: pin_to_node deployment/api node6
  inject: lab stop node6 containerd; kubectl rollout restart deployment/api
  verify: has_field node/node6 'container runtime is down'
  requests: succeed
  revert: lab start node6 containerd; kubectl wait node/node6 --for condition=Ready --timeout 120s
  expected: {culprit: node6, cause: ContainerRuntimeUnavailable, quote: container runtime}
memory-pressure:
  detail: The node of api has less free memory than its eviction threshold, which is raised for this
  is_exclusive: true
  setup: pin_to_node deployment/api node1
  inject: |
    sed -i 's/memory.available: 100Mi/memory.available: 99.9%/' "$STATE/node1/kubelet.yaml"
    lab stop node1 kubelet; lab start node1 kubelet
  verify: has_field node/node1 KubeletHasInsufficientMemory && has_event 'low on resource'
  revert: |
    sed -i 's/memory.available: 99.9%/memory.available: 100Mi/' "$STATE/node1/kubelet.yaml"
    lab stop node1 kubelet; lab start node1 kubelet
    kubectl wait node/node1 --for condition=MemoryPressure=False --timeout 120s
  expected: {culprit: node1, cause: NodePressure, quote: memory}
scheduler-down:
  detail: The scheduler stops, and redis is restarted
  is_exclusive: true
  inject: lab stop cp kube-scheduler; kubectl rollout restart deployment/redis
  verify: has_field pods '"phase":."Pending"'
  revert: lab start cp kube-scheduler
  expected: {culprit: redis, cause: SchedulerUnavailable}
nodes-cordoned:
  detail: The application nodes are left cordoned, and the postgres pod is deleted
  is_exclusive: true
  inject: kubectl cordon node2 node3 node4; kubectl delete pod postgres-0 --wait=false
  verify: has_field pods 'were unschedulable'
  revert: kubectl uncordon node2 node3 node4
  expected: {culprit: postgres, cause: NodesCordoned, quote: node}
drain:
  detail: A node with one of three api pods and one of three nginx pods is drained
  is_exclusive: true
  setup: |
    for name in nginx api; do
      patch_pod "deployment/$name" "{topologySpreadConstraints: [{maxSkew: 1, topologyKey: kubernetes.io/hostname, nodeTaintsPolicy: Honor,
        whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: $name}}, matchLabelKeys: [pod-template-hash]}]}"
    done
    kubectl scale deployment/nginx deployment/api --replicas 3
    pin_to_node deployment/redis node2; pin_to_node statefulset/postgres node3
  inject: kubectl drain node4 --delete-emptydir-data --force --timeout 60s
  verify: has_field node/node4 '"unschedulable":.true' && is_rolled_out deployment/api
  revert: kubectl uncordon node4
