name: pull request

on: pull_request

permissions:
  contents: read
  packages: read

jobs:
  tests:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: sudo apt-get update && sudo apt-get install -y qemu-user-static podman catatonit
      - run: cargo fmt --check && cargo clippy --locked --all-targets -- --deny warnings
      # Some tools come from Debian's mirror, which this runner lacks. With CI set, their tests would fail instead of being listed.
      - run: env -u CI cargo test --locked

  images:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          # The merge commit and its parents, to see what the pull request changes.
          fetch-depth: 2
          persist-credentials: false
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
