# The workstation's apt packages, as a careful person would install them with no sandcast.
ARG BASE=debian:12-slim
FROM ${BASE}
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      build-essential ca-certificates curl dnsutils git imagemagick python3 python3-pip python3-venv ripgrep sqlite3 \
 && apt-get clean && rm -rf /var/lib/apt/lists/*
