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
          cargo xtask images --json --registry "ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" > "$RUNNER_TEMP/images.json"
          echo "images=$(jq -c '[.images[] | {name: (.target | sub(":[^:]*$"; "")), digest}]' "$RUNNER_TEMP/images.json")" >> "$GITHUB_OUTPUT"

  sign:
    needs: images
    runs-on: ubuntu-24.04
    permissions:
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
