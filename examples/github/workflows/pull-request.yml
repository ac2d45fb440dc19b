# OWNER/catalogctl@000… is a placeholder: name a repository that holds catalogctl, and a commit of it.
name: Review the catalog

on: pull_request

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  review:
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: read
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
          fetch-depth: 2
      - uses: OWNER/catalogctl@0000000000000000000000000000000000000000
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Lint
        run: catalogctl lint --format github
      - name: Show what changes
        # HEAD is the pull request merged into its base, so its first parent is that base.
        run: |
          printf '## Changes\n\n' >> "$GITHUB_STEP_SUMMARY"
          catalogctl diff --base HEAD^1 --format markdown >> "$GITHUB_STEP_SUMMARY"
      - name: Show what would be released
        # A new bundle has no eval before the merge, so a blocked plan is shown and is no failure.
        run: |
          status=0
          plan=$(catalogctl apply --dry-run --format markdown) || status=$?
          printf '\n## Release plan\n\n%s\n' "$plan" >> "$GITHUB_STEP_SUMMARY"
          if [[ -z $plan || $status != [134] ]]; then exit "$status"; fi
