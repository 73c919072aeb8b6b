# Boots one node, in four stages that each end by running the next. machine.ts sets the variables.
set -eu

# Joins the node's cgroup, which it will see as the root.
enter() {
  echo "$CGROUPS" | while read -r _ folder; do echo $$ >"$folder/cgroup.procs"; done
  exec unshare --cgroup sh "$0" isolate
}

# Leaves the other namespaces.
isolate() {
  if [ "${CGROUPS%% *}" = unified ]; then
    # Under v2, a cgroup that holds a process can't hand its controllers down.
    folder=${CGROUPS#* }
    mkdir "$folder/init"
    echo $$ >"$folder/init/cgroup.procs"
    for controller in $(cat "$folder/cgroup.controllers"); do echo "+$controller" >"$folder/cgroup.subtree_control"; done
  fi
  exec 9</proc/self/ns/net
  exec unshare --mount --pid --uts --ipc --net --fork --kill-child sh "$0" assemble
}

bind_read_only() { mount --bind -o ro "$1" "$2"; }

# Shows the kubelet a value of our own in place of the machine's.
cover() {
  echo "$2" >"run/${1##*/}"
  bind_read_only "run/${1##*/}" "proc/sys/$1"
}

# Plugs in the network, and builds the root around the boot disk.
assemble() {
  ip link add eth0 type veth peer name "$LINK" netns /proc/self/fd/9
  nsenter --net=/proc/self/fd/9 ip -batch - <<END
address add $GATEWAY/24 dev $LINK
link set $LINK up
route add $POD_SUBNET via $ADDRESS
END
  exec 9<&-
  ip -batch - <<END
link set lo up
address add $ADDRESS/24 dev eth0
link set eth0 up
route add default via $GATEWAY
END

  mount --bind "$ROOT" "$ROOT"
  cd "$ROOT"
  mkdir -p dev proc sys run tmp old opt/debian opt/images var/log
  for folder in usr bin sbin lib lib64; do
    [ -e "/$folder" ] || continue
    mkdir -p "$folder"
    bind_read_only "/$folder" "$folder"
  done
  bind_read_only "$DEBIAN" opt/debian
  bind_read_only "$IMAGES" opt/images
  touch opt/kubelet
  bind_read_only "$KUBELET" opt/kubelet
  mount -t tmpfs run run
  ln -sfn ../run var/run

  # The node sees no disk of the machine.
  mount -t tmpfs -o mode=755 dev dev
  cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty dev/
  mkdir dev/pts dev/shm dev/disk
  mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
  ln -s pts/ptmx dev/ptmx
  touch dev/kmsg
  mount --bind "$DISKS" dev/disk

  # A kubelet would set machine-wide sysctls. Only those of the node's own network stay writable.
  mount -t proc proc proc
  mkdir run/net
  mount --bind proc/sys/net run/net
  bind_read_only proc/sys proc/sys
  mount --bind run/net proc/sys/net
  cover vm/overcommit_memory 1
  cover vm/panic_on_oom 0
  cover kernel/panic 10
  cover kernel/panic_on_oops 1
  cover kernel/keys/root_maxkeys 1000000
  cover kernel/keys/root_maxbytes 25000000
  cover kernel/random/boot_id "$(cat /proc/sys/kernel/random/uuid)"

  # It sees its own cgroup as the root, and no other.
  mount -t sysfs -o ro sysfs sys
  mount -t tmpfs cgroups sys/fs/cgroup
  echo "$CGROUPS" | while read -r hierarchy folder; do
    [ "$hierarchy" != unified ] || hierarchy=
    mkdir -p "sys/fs/cgroup/$hierarchy"
    mount --bind "$folder" "sys/fs/cgroup/$hierarchy"
  done

  cp "$0" opt/boot.sh
  pivot_root . old
  exec /bin/sh /opt/boot.sh init
}

# The node's process 1.
init() {
  umount --lazy /old
  mount --make-rshared /
  containerd --config /etc/containerd.toml &
  until [ -S /run/containerd/containerd.sock ]; do sleep 0.1; done
  if [ ! -e /var/lib/imported ]; then
    for archive in /opt/images/*.tar; do ctr --namespace k8s.io images import "$archive"; done
    touch /var/lib/imported
  fi
  /opt/kubelet --config=/etc/kubelet.json --kubeconfig=/etc/kubeconfig --hostname-override="$NAME" --node-ip="$ADDRESS" --v=2
}

"$1"
