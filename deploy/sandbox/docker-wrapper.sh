#!/bin/sh
# Starts the Docker daemon on the first call, so that a run that never uses Docker does not wait for it.
client=/usr/bin/docker
log=/var/log/dockerd.log

answers() {
  "$client" version >/dev/null 2>&1
}

if [ -z "${DOCKER_HOST:-}" ] && ! answers; then
  # The daemon holds the lock, so calls that race start only one. Its own session lets it outlive this command.
  setsid --fork flock --nonblock /run/dockerd-wrapper.lock dockerd >>"$log" 2>&1 </dev/null
  tries=0
  until answers; do
    tries=$((tries + 1))
    if [ "$tries" -gt 150 ]; then
      echo "docker: the daemon did not start in 30 seconds; the end of $log:" >&2
      tail -n 20 "$log" >&2
      exit 1
    fi
    sleep 0.2
  done
fi
exec "$client" "$@"
