# Run by main.ts in a mount namespace of its own, with the variables of images.ts.
set -eu

store=$SCRATCH/store
mkdir "$store"
mount -t tmpfs store "$store"
mkdir "$store/tmp" "$store/upper" "$store/work"
# buildah writes a cache under /var/lib, whatever its options say.
mount -t overlay -o "lowerdir=/var/lib,upperdir=$store/upper,workdir=$store/work" cache /var/lib
# It also runs itself again without LD_LIBRARY_PATH.
mount -t overlay -o "lowerdir=/usr/lib:$DEBIAN/usr/lib" libraries /usr/lib
export TMPDIR="$store/tmp"
echo '{"default": [{"type": "insecureAcceptAnything"}]}' >"$store/policy.json"
policy=--signature-policy=$store/policy.json

b() { buildah --storage-driver=vfs --root="$store/root" --runroot="$store/run" "$@"; }

container=$(b from "$policy" scratch)
b copy --quiet "$container" "$SCRATCH/base" /
b config --env PATH=/usr/bin "$container"
b commit --quiet "$policy" --rm "$container" "docker.io/library/$BASE_IMAGE"

b build "$policy" --isolation=chroot --pull-never --volume="$NPM_CACHE:/root/.npm/_cacache" --tag="$BRIDGE_IMAGE" "$REPO"

container=$(b from "$policy" --pull-never "docker.io/library/$BASE_IMAGE")
b copy --quiet "$container" "$SCRATCH/lab" /lab
b config --entrypoint '["sleep", "2147483647"]' "$container"
b commit --quiet "$policy" --rm "$container" "$LAB_IMAGE"

b push --quiet "$policy" "$BRIDGE_IMAGE" "docker-archive:$OUTPUT/bridge.tar:$BRIDGE_IMAGE"
b push --quiet "$policy" "$LAB_IMAGE" "docker-archive:$OUTPUT/lab.tar:$LAB_IMAGE"
