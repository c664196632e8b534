name: release

on:
  push:
    tags: ["v*"]

permissions: {}

env:
  # The program names this in the workflows that it writes.
  SANDCAST_ACTION: ${{ github.repository }}@${{ github.sha }}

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
      - uses: Swatinem/rust-cache@c19371144df3bb44fab255c43d04cbc2ab54d1c4 # v2.9.1
      - id: publish
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          # The class `server` holds the program. With musl it starts on any base.
          sudo apt-get update && sudo apt-get install -y musl-tools
          rustup target add x86_64-unknown-linux-musl
          TARGET_CC=musl-gcc cargo build --release --locked --package xtask --target x86_64-unknown-linux-musl
          cp target/x86_64-unknown-linux-musl/release/sandcast deploy/server/bin/
          deploy/server/bin/sandcast images --json --registry "ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" > "$RUNNER_TEMP/images.json"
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

  # Every program has the guest for both architectures, since an engine may be remote or in a virtual machine.
  guests:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    needs: draft
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          target=$(uname -m)-unknown-linux-musl
          rustup target add "$target"
          cargo build --locked --package sandcast-guest --profile guest --target "$target"
          cp "target/$target/guest/sandcast-guest" "guest-$(uname -m)"
          gh release upload "$GITHUB_REF_NAME" guest-* --clobber

  binaries:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.runner }}
    needs: guests
    permissions:
      artifact-metadata: write
      attestations: write
      contents: write
      id-token: write
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: Swatinem/rust-cache@c19371144df3bb44fab255c43d04cbc2ab54d1c4 # v2.9.1
      # With musl, since a program needs a glibc as new as the one that it was built on.
      - if: runner.os == 'Linux'
        run: |
          sudo apt-get update && sudo apt-get install -y musl-tools
          rustup target add "$(uname -m)-unknown-linux-musl"
          echo "CARGO_BUILD_TARGET=$(uname -m)-unknown-linux-musl" >> "$GITHUB_ENV"
          echo "TARGET_CC=musl-gcc" >> "$GITHUB_ENV"
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release download "$GITHUB_REF_NAME" --pattern 'guest-*' --dir "$RUNNER_TEMP/guests"
          echo "SANDCAST_GUESTS=$RUNNER_TEMP/guests" >> "$GITHUB_ENV"
      - run: |
          cargo build --release --locked --package xtask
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
