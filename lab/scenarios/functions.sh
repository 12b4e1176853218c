# Functions for the scripts of the scenario tables. NS is the scenario's namespace, LAB_DIRECTORY
# is lab/, and the working directory is private to the scenario.
set -eu
kubectl() { command kubectl --namespace "$NS" "$@"; }
lab() { "$LAB_DIRECTORY/lab.sh" "$@"; }
get_pod() { kubectl get pods --selector "app=$1" --output 'jsonpath={.items[0].metadata.name}'; }
run_sql() { kubectl exec postgres-0 -- psql --quiet --command "$1"; }
run_redis() { kubectl exec deployment/redis -- redis-cli "$@"; }
wait_for_rollout() { kubectl rollout status --timeout 180s "$1"; }

# Without this, a Deployment's old pod keeps serving while the new one fails.
use_recreate() { kubectl patch deployment "$1" --patch '{"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}}'; }
patch_pod() { kubectl patch "$1" --patch "spec: {template: {spec: $2}}"; } # patch_pod KIND/NAME YAML
patch_container() { patch_pod "$1" "{containers: [{name: ${1#*/}, $2}]}"; } # the container called NAME
edit_object() { kubectl get "$1" --output yaml | sed "$2" | kubectl replace --filename -; } # edit_object KIND/NAME SED_SCRIPT

pin_to_node() { # pin_to_node KIND/NAME NODE
  patch_pod "$1" "{affinity: null, nodeSelector: {kubernetes.io/hostname: $2}, tolerations: [{key: lab.cclh.dev/spare, operator: Exists}]}"
  wait_for_rollout "$1"
}

reload_nginx() { # reload_nginx NAME TEXT: once the mounted configuration contains TEXT
  kubectl annotate pods --selector "app=$1" "reloaded-at=$(date +%s)" # makes the kubelet refresh the volume
  kubectl exec "deployment/$1" -- sh -c 'until grep -q "$0" /etc/nginx/nginx.conf; do sleep 1; done; nginx -s reload' "$2"
}

mount_redis_volume() { # mount_redis_volume VOLUME_SOURCE [POD_FIELDS]
  patch_pod deployment/redis "{volumes: [{name: data, $1}], containers: [{name: redis, volumeMounts: [{name: data, mountPath: /data}],
    args: [--dir, /data, --appendonly, 'yes', --protected-mode, 'no']}], ${2:-}}"
}

create_claim() { # create_claim NAME SIZE [SPEC_FIELDS]
  kubectl create --filename - <<END
kind: PersistentVolumeClaim
apiVersion: v1
metadata: {name: $1}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: $2}}, ${3:-}}
END
}

issue_certificate() { # issue_certificate HOST DAYS: for payments. With -1 days it has expired.
  local key=(-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes)
  if [ ! -e ca.crt ]; then
    openssl req -x509 "${key[@]}" -subj /CN=payments-ca -addext keyUsage=critical,keyCertSign -keyout ca.key -out ca.crt
    kubectl create configmap payments-ca --from-file ca.crt
  fi
  openssl req "${key[@]}" -subj "/CN=$1" -addext "subjectAltName=DNS:$1" -keyout tls.key |
    openssl x509 -req -CA ca.crt -CAkey ca.key -days "$2" -copy_extensions copy -out tls.crt
  kubectl create secret tls payments-tls --cert tls.crt --key tls.key --dry-run=client --output yaml | kubectl apply --filename -
}

start_fault() { # start_fault POD ARGUMENT...: run fault.sh until stop_faults
  setsid "$LAB_DIRECTORY/fault.sh" "$1" 600 "${@:2}" >>faults.log 2>&1 </dev/null &
  echo $! >>faults.pid
}
stop_faults() { [ ! -e faults.pid ] || while read -r group; do kill -- "-$group" || true; done <faults.pid; }

# Conditions for `verify`. Each pattern is an extended regular expression.
has_field() { kubectl get "$1" --output json | grep -E "$2" >/dev/null; } # has_field KIND[/NAME] PATTERN
has_event() { has_field events "$1"; }
has_log() { kubectl logs --selector "app=$1" --tail 500 --all-containers --ignore-errors | grep -E "$2" >/dev/null; }
is_rolled_out() { kubectl rollout status --timeout 1s "$1"; }
