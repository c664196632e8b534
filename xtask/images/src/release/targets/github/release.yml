name: sandcast release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read
  packages: write

# Registries have no conditional write, so two releases must not race for a tag.
concurrency: sandcast-release

jobs:
  release:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
@SET_UP@
      - name: Publish what the registry lacks
        env:
          NO_COLOR: "1"@SECRET_ENV@
        run: sandcast images --reuse@PROFILE@@SECRET_FLAGS@
