# OWNER/catalogctl@000… is a placeholder: name a repository that holds catalogctl, and a commit of it.
# trust.yaml names this file as the releaser. Do not add `workflow_call`: a caller would sign under that name.
name: Promote

on:
  workflow_dispatch:
    inputs:
      reason:
        description: Why. It is signed into the history.
        required: true

permissions: {}

defaults:
  run:
    shell: bash

concurrency: promote

jobs:
  # Whoever approves the environment reads this job's summary first.
  plan:
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: read
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: OWNER/catalogctl@0000000000000000000000000000000000000000
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Plan
        # A blocked plan ends the run. One that only waits for a soak goes on, to move the other entries.
        run: |
          catalogctl apply --dry-run --format markdown >> "$GITHUB_STEP_SUMMARY" ||
            [[ $(catalogctl apply --dry-run --json | jq -r .error.code) == waiting ]]

  apply:
    needs: plan
    environment: production
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
      id-token: write
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: OWNER/catalogctl@0000000000000000000000000000000000000000
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Apply releases.yaml
        env:
          REASON: ${{ inputs.reason }}
        run: catalogctl apply --keyless --reason "$REASON" --format markdown >> "$GITHUB_STEP_SUMMARY"
