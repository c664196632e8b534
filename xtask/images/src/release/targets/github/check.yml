name: sandcast check

on: pull_request

permissions:
  contents: read
  packages: read

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
@SET_UP@
      - name: Build what has changed, and put its differences from the last release into the summary
        env:
          NO_COLOR: "1"@SECRET_ENV@
        run: sandcast check-image --reuse --against release --registry @REGISTRY@@SECRET_FLAGS@
