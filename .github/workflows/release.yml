name: release

on:
  push:
    tags: ["v*"]

permissions: {}

# Registries have no conditional write, so two releases must not race for a tag.
concurrency: release

jobs:
  images:
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    outputs:
      images: ${{ steps.publish.outputs.images }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - id: publish
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          cargo run --release --locked --quiet -- images --json --registry "ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" > "$RUNNER_TEMP/images.json"
          echo "images=$(jq -c '[.images[] | {name: (.target | sub(":[^:]*$"; "")), digest}]' "$RUNNER_TEMP/images.json")" >> "$GITHUB_OUTPUT"

  sign:
    needs: images
    runs-on: ubuntu-24.04
    permissions:
      artifact-metadata: write
      attestations: write
      id-token: write
      packages: write
    strategy:
      matrix:
        image: ${{ fromJSON(needs.images.outputs.images) }}
    steps:
      - env:
          TOKEN: ${{ github.token }}
        run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
      - uses: actions/attest-build-provenance@a2bbfa25375fe432b6a289bc6b6cd05ecd0c4c32 # v4.1.0
        with:
          subject-name: ${{ matrix.image.name }}
          subject-digest: ${{ matrix.image.digest }}
          push-to-registry: true

  binaries:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.runner }}
    needs: draft
    permissions:
      artifact-metadata: write
      attestations: write
      contents: write
      id-token: write
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      # With musl, since a program needs a glibc as new as the one that it was built on.
      - if: runner.os == 'Linux'
        run: |
          sudo apt-get update && sudo apt-get install -y musl-tools
          rustup target add "$(uname -m)-unknown-linux-musl"
          echo "CARGO_BUILD_TARGET=$(uname -m)-unknown-linux-musl" >> "$GITHUB_ENV"
          echo "TARGET_CC=musl-gcc" >> "$GITHUB_ENV"
      - run: |
          cargo build --release --locked
          test "$("target/$CARGO_BUILD_TARGET/release/sandcast" --version)" = "sandcast ${GITHUB_REF_NAME#v}"
          cp "target/$CARGO_BUILD_TARGET/release/sandcast" "sandcast-$(uname -s)-$(uname -m)"
      - uses: actions/attest-build-provenance@a2bbfa25375fe432b6a289bc6b6cd05ecd0c4c32 # v4.1.0
        with:
          subject-path: sandcast-*
      - env:
          GH_TOKEN: ${{ github.token }}
        run: gh release upload "$GITHUB_REF_NAME" sandcast-* --clobber

  # The release stays a draft until it has every program.
  draft:
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --verify-tag --generate-notes

  publish:
    needs: binaries
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - env:
          GH_TOKEN: ${{ github.token }}
        run: gh release edit "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft=false
