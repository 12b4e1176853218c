#!/bin/bash
# Run a command against a cluster that has the operator's image:  e2e.sh CMD...
#
# With no KUBECONFIG, a lab is started for it and stopped afterwards. A running lab's KUBECONFIG
# uses that lab. Any other cluster needs the E2E_ variables that docs/how-to/lab.md lists.
set -euo pipefail
HERE=$(dirname "$(readlink -f "$0")")

if [ -z "${KUBECONFIG:-}" ]; then
  export LAB=${LAB:-cclh-e2e}
  unset STATE E2E_IMAGE
  exec 9>"/run/lock/$LAB"
  flock -n 9 || { echo "lab $LAB is in use: wait, or set LAB to another name" >&2; exit 1; }
  # Close fd 9 for the lab's hosts: they would still hold the lock if this script were killed.
  "$HERE/lab.sh" down 9>&-
  trap '"$HERE/lab.sh" down' EXIT
  "$HERE/lab.sh" up 9>&-
elif [ -z "${E2E_IMAGE:-}" ] && [ -e "$(dirname "$KUBECONFIG")/../.lab" ]; then
  STATE=$(readlink -f "$(dirname "$KUBECONFIG")/.."); LAB=$(cat "$STATE/.lab")
  export STATE LAB
else
  for name in E2E_{IMAGE,SHOP_IMAGE,PROMETHEUS,JAEGER,LOKI,ZIPKIN}; do
    [ -n "${!name:-}" ] ||
      { echo "KUBECONFIG names a cluster that is not a lab: set $name (docs/how-to/lab.md), or unset KUBECONFIG" >&2; exit 2; }
  done
  exec "$@"
fi
image=$("$HERE/image.sh" cclh)
"$HERE/lab.sh" load "$image" node6 & loading=$!
"$HERE/lab.sh" load "$image" node1
released_image=$("$HERE/image.sh" released)
[ -z "$released_image" ] || "$HERE/lab.sh" load "$released_image" node1
wait $loading
"$HERE/lab.sh" run "$@" 9>&-
