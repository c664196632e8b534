name: update locks

# A locked image gets no patches until its lock moves.
on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: write
  pull-requests: write

jobs:
  update:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
      - uses: Swatinem/rust-cache@c19371144df3bb44fab255c43d04cbc2ab54d1c4 # v2.9.1
      - run: cargo xtask lock --update > "$RUNNER_TEMP/moved.txt"
      - name: Propose what moved
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          git add manifests deploy
          if ! git diff --cached --quiet; then
            # A pull request that a workflow opens starts no other workflow, so the proof runs here.
            cargo xtask check-image
            branch=update-locks-$GITHUB_RUN_ID
            git switch --create "$branch"
            git -c user.name=github-actions -c user.email=github-actions@users.noreply.github.com commit --message "Update the locks"
            git push origin "$branch"
            gh pr create --title "Update the locks" --body "$(sed 's/^/    /' "$RUNNER_TEMP/moved.txt")"
          fi
