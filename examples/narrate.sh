# For the example scripts: a temporary folder, and commands shown as they run.
work=$(mktemp -d)
trap 'jobs -p | xargs -r kill; wait; rm -rf "$work"' EXIT
unset CATALOG_REGISTRY CATALOG_TRUST CATALOG_KEY
export CATALOG_STATE_DIR="$work/state" COSIGN_PASSWORD=

say() { printf '\n# %s\n' "$*"; }
run() {
  local word shown=
  for word; do [[ $word == *" "* ]] && shown+=" \"$word\"" || shown+=" $word"; done
  echo "\$$shown"
  "$@"
}
refused_with() {
  local wanted=$1 code=0
  shift
  run "$@" || code=$?
  [ "$code" = "$wanted" ] || { echo "Expected exit code $wanted, and got $code." >&2; exit 1; }
  echo "(exit code $code)"
}
