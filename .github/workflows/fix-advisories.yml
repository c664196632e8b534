name: fix advisories

# The smallest change that clears what has a fix.
on:
  schedule:
    - cron: "43 4 * * *"
  workflow_dispatch:

permissions:
  contents: write
  pull-requests: write

jobs:
  fix:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
      - uses: Swatinem/rust-cache@c19371144df3bb44fab255c43d04cbc2ab54d1c4 # v2.9.1
      # Exit 1 means that something is left, which the pull request then says.
      - run: |
          for dockerfile in deploy/*/Dockerfile; do
            cargo xtask audit "$(basename "$(dirname "$dockerfile")")" --fix >> "$RUNNER_TEMP/moved.txt" || test $? = 1
          done
      - name: Propose what moved
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          git add manifests deploy
          if ! git diff --cached --quiet; then
            # One branch for one change, so that it is proposed only once.
            branch=fix-advisories-$(git write-tree | cut -c-12)
            if git ls-remote --exit-code --heads origin "$branch"; then exit; fi
            git switch --create "$branch"
            git -c user.name=github-actions -c user.email=github-actions@users.noreply.github.com commit --message "Fix what is vulnerable"
            git push origin "$branch"
            gh pr create --title "Fix what is vulnerable" --body "$(sed 's/^/    /' "$RUNNER_TEMP/moved.txt")"
          fi
