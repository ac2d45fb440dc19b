# OWNER/catalogctl@000… is a placeholder: name a repository that holds catalogctl, and a commit of it.
# trust.yaml names this file: it may publish and attest, and cannot move a label.
name: Publish the catalog

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  push:
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
      id-token: write
    outputs:
      refs: ${{ steps.push.outputs.refs }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: OWNER/catalogctl@0000000000000000000000000000000000000000
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Push, and pick the bundles to evaluate
        id: push
        env:
          # A merge evaluates the new bundles. A run by hand, or a second attempt, evaluates all.
          ALL: ${{ github.event_name == 'workflow_dispatch' || github.run_attempt != '1' }}
        run: |
          catalogctl push --keyless --json | tee "$RUNNER_TEMP/pushed.json"
          picked=$(jq -r --argjson all "$ALL" '.bundles[] | select(.changed or $all) | .ref' "$RUNNER_TEMP/pushed.json")
          refs=()
          for ref in $picked; do
            if [[ -f evals/${ref%@*}/promptfooconfig.yaml ]]; then
              refs+=("$ref")
            else
              echo "::warning::${ref%@*} has no evals/${ref%@*}/promptfooconfig.yaml, so its eval gates stay closed"
            fi
          done
          echo "refs=${refs[*]}" >> "$GITHUB_OUTPUT"

  # A job of its own, so that promptfoo and its dependencies can neither sign nor write to the registry.
  evaluate:
    needs: push
    if: needs.push.outputs.refs != ''
    environment: evals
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
      - uses: actions/setup-node@2028fbc5c25fe9cf00d9f06a71cc4710d4507903 # v6.0.0
        with:
          node-version: 24
          package-manager-cache: false
      - name: Evaluate
        env:
          REFS: ${{ needs.push.outputs.refs }}
          MODEL_URL: ${{ vars.MODEL_URL }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: |
          mkdir "$RUNNER_TEMP/results"
          for ref in $REFS; do
            catalogctl export promptfoo "$ref" ${MODEL_URL:+--url "$MODEL_URL"} -o "evals/${ref%@*}/bundle.cjs"
            # 100 says that cases failed. That result is attested too, and the gates judge it.
            npx --yes promptfoo@0.126.0 eval --no-cache --no-table -c "evals/${ref%@*}/promptfooconfig.yaml" \
              -o "$RUNNER_TEMP/results/${ref##*:}.json" || [[ $? == 100 ]]
          done
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        with:
          name: results
          path: ${{ runner.temp }}/results
          overwrite: true
          retention-days: 1

  attest:
    needs: [push, evaluate]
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
      - uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
        with:
          name: results
          path: ${{ runner.temp }}/results
      - name: Attest
        env:
          REFS: ${{ needs.push.outputs.refs }}
        run: |
          for ref in $REFS; do
            catalogctl attest "$ref" --eval "$RUNNER_TEMP/results/${ref##*:}.json" --keyless
          done
