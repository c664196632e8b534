name: sandcast upkeep

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: write
  packages: read
  pull-requests: write

concurrency: sandcast-upkeep

jobs:
  upkeep:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
@SET_UP@
      # A pull request that a workflow opens starts no other workflow, so the proof runs here.
      - name: Move what is outdated, and prove the result
        env:
          NO_COLOR: "1"@SECRET_ENV@
        run: |
          body=$RUNNER_TEMP/body.md
          sandcast outdated --write@SECRET_FLAGS@ > "$RUNNER_TEMP/moved.txt"
          if [ -d vendor/sandcast ]; then sandcast vendor@SECRET_FLAGS@; fi
          git add --all
          if ! git diff --cached --quiet; then
            GITHUB_STEP_SUMMARY=$body sandcast check-image --audit --reuse --against release --registry @REGISTRY@@SECRET_FLAGS@
            sed 's/^/    /' "$RUNNER_TEMP/moved.txt" >> "$body"
          fi
      - name: Open the one pull request, or update it
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          if git diff --cached --quiet; then exit; fi
          git switch --force-create sandcast/upkeep
          git -c user.name=github-actions -c user.email=github-actions@users.noreply.github.com commit --message "Update the images"
          git push --force origin sandcast/upkeep
          # GitHub takes no longer text.
          body=$(head --bytes 60000 "$RUNNER_TEMP/body.md")
          if [ -n "$(gh pr list --head sandcast/upkeep --state open --json number --jq '.[].number')" ]; then
            gh pr edit sandcast/upkeep --body "$body"
          else
            gh pr create --head sandcast/upkeep --title "Update the images" --body "$body"
          fi
