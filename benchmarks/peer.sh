#!/usr/bin/env bash
# The alternative to catalogctl: oras and cosign, ten jobs at a time, skipping what is already there.
# Run it in a catalog, with REGISTRY (HOST/PREFIX), PLAIN_HTTP (true or false), KEY, PUBLIC_KEY and COSIGN_PASSWORD set.
set -euo pipefail

BUNDLE_TYPE=https://corp.example/attestations/catalog-bundle/v1
RELEASE_TYPE=https://corp.example/attestations/release/v1
SIGNING=(--key "$KEY" --use-signing-config=false --tlog-upload=false --yes)

each() { xargs --no-run-if-empty --max-procs 10 --max-lines=1 "$BASH" "$0" "$@"; }
files_of() { echo "prompts/$1.md" "tools/$1.json" "serving/$1.yaml" "bundles/$1.yaml"; }
exists() { oras resolve --plain-http="$PLAIN_HTTP" "$1" >/dev/null 2>&1; }
attested() { cosign verify-attestation --key "$PUBLIC_KEY" --insecure-ignore-tlog --type "$1" "$2"; }

# PRODUCT FILE…: sets `ref`, whose tag is the hash of the files, and `sums`.
name() {
  sums=$(sha256sum "${@:2}")
  ref=$(sha256sum <<<"$sums")
  ref=$REGISTRY/$1:${ref:0:64}
}

oras_push() { oras push --plain-http="$PLAIN_HTTP" --artifact-type application/vnd.example.catalog --format 'go-template={{.reference}}' "$@"; }

# FILE…: pushes them to `ref` and signs them; sets `pushed`.
push_and_sign() {
  # Now and then docker-registry refuses a manifest while another job uploads one of its blobs again.
  pushed=$(oras_push "$ref" "$@" || oras_push "$ref" "$@")
  cosign sign "${SIGNING[@]}" "$pushed"
}

if_missing() {
  name "$1" $(files_of "$1")
  exists "$ref" || echo "$1"
}

push_object() {
  if [[ $2 == bundles/* ]]; then
    # A bundle carries its members' files, so that one pull gets it whole.
    name "$1" $(files_of "$1")
    push_and_sign $(files_of "$1")
    cosign attest "${SIGNING[@]}" --type $BUNDLE_TYPE --predicate - "$pushed" <<<"{\"files\": \"${sums//$'\n'/, }\"}"
  else
    name "$1" "$2"
    exists "$ref" || push_and_sign "$2"
  fi
  echo "$pushed"
}

# Prints what it pushed. A product whose bundle is there costs one `oras resolve`.
publish() {
  local missing
  missing=$(basename --multiple --suffix .yaml bundles/* | each if_missing)
  # Bundles take longest, so they start first.
  for pattern in bundles/%s.yaml prompts/%s.md tools/%s.json serving/%s.yaml; do
    for product in $missing; do printf "%s $pattern\n" "$product" "$product"; done
  done | each push_object
}

# PRODUCT CELL…: one signature covers every cell.
promote() {
  local cells=("${@:2}")
  name "$1" $(files_of "$1")
  attested $BUNDLE_TYPE "$ref" >/dev/null
  cosign attest "${SIGNING[@]}" --type $RELEASE_TYPE --predicate - "$ref" <<<"{\"production\": \"${cells[*]}\"}"
  oras tag --plain-http="$PLAIN_HTTP" --concurrency 10 "$ref" "${cells[@]/#/production-}"
}

verify_cell() { attested $RELEASE_TYPE "$REGISTRY/$1:production-$2"; }
verify() { printf '%s\n' "${@:2}" | each verify_cell "$1"; }

resolve_cell() { oras resolve --plain-http="$PLAIN_HTTP" --full-reference "$REGISTRY/$1:production-$2"; }
verify_digest() { attested $RELEASE_TYPE "$1"; }
verify_distinct() { printf '%s\n' "${@:2}" | each resolve_cell "$1" | sort --unique | each verify_digest; }

# PRODUCT CELL FOLDER
pull() {
  verify_cell "$1" "$2"
  oras pull --plain-http="$PLAIN_HTTP" --output "$3" "$REGISTRY/$1:production-$2" >/dev/null
}

pushed=
"$@"
