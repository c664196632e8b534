# shellcheck shell=sh
# One sample on an empty containerd node. It is the first process of its own namespaces, so its daemons and mounts end with it.
# Usage: node.sh FOLDER SNAPSHOTTER IMAGE COMMAND TASK
exec 2>&1
set -eu
cd "$1"
snapshotter=$2 image=$3

# Both daemons keep things in these folders whatever they are told.
mkdir lib
mount --bind lib /var/lib
mount -t tmpfs tmpfs /run
export CONTAINERD_ADDRESS=/run/node.sock SSL_CERT_FILE="$PWD/authority.pem" DOCKER_CONFIG="$PWD"
unset HTTP_PROXY HTTPS_PROXY http_proxy https_proxy

await() {
  until test -S "$1"; do
    kill -0 "$!" || { tail -n 1 "$2"; exit 1; }
    sleep 0.02
  done
}

cat > containerd.toml <<END
version = 3
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.cri.v1.images", "io.containerd.cri.v1.runtime", "io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri"]
END
case $snapshotter in
soci)
  printf '[proxy_plugins.soci]\ntype = "snapshot"\naddress = "/run/soci.sock"\n' >> containerd.toml
  printf 'no_prometheus = true\n[blob]\nforce_single_range_mode = true\n' > soci.toml
  soci-snapshotter-grpc --address /run/soci.sock --root "$PWD/soci" --config soci.toml > soci.log 2>&1 &
  await /run/soci.sock soci.log
  ;;
erofs) printf '[plugins."io.containerd.service.v1.diff-service"]\ndefault = ["erofs", "walking"]\n' >> containerd.toml ;;
esac
containerd --config containerd.toml --root "$PWD/root" --state /run/node --address "$CONTAINERD_ADDRESS" > containerd.log 2>&1 &
await "$CONTAINERD_ADDRESS" containerd.log
ctr --address "$CONTAINERD_ADDRESS" version > /dev/null

in_container() {
  # ctr gives a container its image's labels, and refuses one over 4 kB.
  ctr --address "$CONTAINERD_ADDRESS" run --rm --label sandcast.recipe=- --snapshotter "$snapshotter" --cgroup '' "$image" sample sh -c "$1" < /dev/null
}

echo '@ ready'
if test "$snapshotter" = soci; then
  soci --address "$CONTAINERD_ADDRESS" image rpull --plain-http --snapshotter soci "$image" > /dev/null
else
  ctr --address "$CONTAINERD_ADDRESS" image pull --local --plain-http --snapshotter "$snapshotter" "$image" > /dev/null
fi
echo '@ pulled'
until in_container "$4"; do sleep 0.02; done
printf '\n@ answered\n'
test -z "$5" || in_container "$5"
printf '\n@ done\n'
