name: pull request

on: pull_request

permissions:
  contents: read
  packages: read

jobs:
  # `.ci/run` needs Debian, root and an engine of its own. It fails if a test would be skipped.
  tests:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: |
          docker run --rm --entrypoint cat mambaorg/micromamba:2 /bin/micromamba > "$RUNNER_TEMP/micromamba"
          chmod +x "$RUNNER_TEMP/micromamba"
          docker run --rm --privileged --volume /var/lib/docker --volume /tmp --volume "$PWD:/checkout:ro" \
            --volume "$RUNNER_TEMP/micromamba:/usr/local/bin/micromamba:ro" rust:1.95-bookworm sh -ec '
              apt-get update && apt-get install -y docker.io && rustup component add clippy rustfmt
              dockerd > /var/log/dockerd.log 2>&1 &
              timeout 60 sh -c "until docker version; do sleep 1; done"
              cp -R /checkout /sandcast && /sandcast/.ci/run'

  # A release has a program for macOS, so a change must compile there.
  macos:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: Swatinem/rust-cache@c19371144df3bb44fab255c43d04cbc2ab54d1c4 # v2.9.1
      - run: cargo check --locked --package xtask

  images:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          # The merge commit and its parents, to see what the pull request changes.
          fetch-depth: 2
          persist-credentials: false
      - uses: Swatinem/rust-cache@c19371144df3bb44fab255c43d04cbc2ab54d1c4 # v2.9.1
      - run: cargo xtask check
      - name: Build each class, and compare it with the last release
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          cargo xtask check-image --against release --registry "ghcr.io/${GITHUB_REPOSITORY_OWNER,,}"
      # `check` has shown that each Dockerfile follows its manifest and groups, so their diffs are one.
      - name: Measure each class that changed
        run: |
          for dockerfile in deploy/*/Dockerfile; do
            class=$(basename "$(dirname "$dockerfile")")
            if ! git diff --quiet HEAD^ -- "deploy/$class" "manifests/$class.*"; then
              cargo xtask cold-start "$class"
            fi
          done
