# Changes after which all requests still succeed. catalog.py describes the fields.
rollout:
  detail: A rolling update of api to a good image
  inject: kubectl set image deployment/api api=registry.lab.test/store/api:1.1
  verify: is_rolled_out deployment/api
scale-up:
  detail: api is scaled from one pod to three
  inject: kubectl scale deployment/api --replicas 3
  verify: has_field deployment/api '"readyReplicas":.3'
scale-down:
  detail: nginx is scaled from three pods to one
  setup: kubectl scale deployment/nginx --replicas 3
  inject: kubectl scale deployment/nginx --replicas 1
  verify: has_field deployment/nginx '"readyReplicas":.1'
config-edit:
  detail: nginx reloads a configuration with a longer timeout
  inject: edit_object configmap/nginx-config 's/read_timeout 5s/read_timeout 30s/'; reload_nginx nginx 30s
  verify: has_field configmap/nginx-config 30s
unused-service:
  detail: A Service with no pod and no client is created ahead of its workload
  inject: kubectl create service clusterip search --tcp 9200
  verify: has_field service/search 9200
completed-job:
  detail: A Job of CronJob billing is run manually, and succeeds
  components: [web, queue, billing]
  inject: kubectl create job billing-manual --from cronjob/billing
  verify: has_field job/billing-manual '"type":."Complete"'
slow-start:
  detail: The new pod of api fails its readiness probe for 25 s while it starts
  inject: |
    patch_container deployment/api 'command: [sh, -c, "echo Loading the search index; sleep 25; exec gunicorn --bind :8000 --threads 8 app:app"]'
  verify: has_event 'Readiness probe failed' && is_rolled_out deployment/api
raised-limit:
  detail: The memory limit of nginx is raised, within a quota
  setup: kubectl create quota compute --hard limits.memory=4Gi
  inject: kubectl set resources deployment/nginx --limits memory=512Mi
  verify: is_rolled_out deployment/nginx
permissive-policy:
  detail: A NetworkPolicy admits to redis the only client that it has
  inject: |
    kubectl create --filename - <<END
    kind: NetworkPolicy
    apiVersion: networking.k8s.io/v1
    metadata: {name: cache-clients}
    spec:
      podSelector: {matchLabels: {app: redis}}
      ingress: [{from: [{podSelector: {matchLabels: {app: api}}}], ports: [{port: 6379}]}]
    END
  verify: has_field networkpolicy/cache-clients 6379
rollback:
  detail: A rolling update of api to a missing tag is undone before it affects a request
  inject: |
    kubectl set image deployment/api api=registry.lab.test/store/api:1.2
    until has_event 'Failed to pull'; do sleep 3; done
    kubectl rollout undo deployment/api
  verify: is_rolled_out deployment/api
certificate-renewal:
  detail: payments restarts with a renewed certificate
  components: [web, payments]
  inject: issue_certificate payments 90; kubectl rollout restart deployment/payments
  verify: is_rolled_out deployment/payments
hotrod-rollout:
  detail: route of HotROD is restarted, while driver logs its usual Redis timeouts
  components: [hotrod]
  inject: kubectl rollout restart deployment/route
  verify: is_rolled_out deployment/route
