# The polyglot class as a careful person would write it: neither the installer nor its downloads stay.
ARG BASE=debian:12-slim
FROM ${BASE}
ARG PACKAGES
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates git \
 && apt-get clean && rm -rf /var/lib/apt/lists/*
RUN --mount=source=micromamba,target=/bin/micromamba \
    micromamba create --yes --quiet --root-prefix /tmp/mamba --prefix /opt/tools --channel conda-forge $PACKAGES \
 && rm -rf /tmp/mamba /root/.cache
ENV PATH=/opt/tools/bin:$PATH
