#!/bin/bash
# The real kubectl, but for "exec deploy/NAME", which enters a stand-in container. Like the real one, it does not wait.
[ "$1" = exec ] || exec "$REAL_KUBECTL" "$@"
shift
target=()
while [ $# -gt 0 ] && [ "$1" != -- ]; do
  case $1 in -it | -i | -t) ;; *) target+=("$1") ;; esac
  shift
done
shift
found=$("$REAL_KUBECTL" get "${target[@]}" -o jsonpath='{.metadata.namespace}/{.metadata.name} {.status.readyReplicas}') || exit
read -r deployment ready <<<"$found"
for container in "$CONTAINERS/$deployment"-*; do
  [ -n "$ready" ] && [ -f "$container" ] && exec bash "$container" "$@"
done
echo "error: unable to upgrade connection: container not found" >&2
exit 1
