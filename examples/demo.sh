#!/usr/bin/env bash
# The main job from end to end, in a temporary folder. `make demo` runs it.
set -euo pipefail

source "$(dirname "$0")/narrate.sh"
mkdir "$work/catalog"
cd "$work/catalog"

say "A catalog is a folder of prompts, tools and configs, with a key and a trust policy."
run catalogctl init

say "Publish: lint, digest, sign and attest. Then point production at the bundle, and verify it."
run catalogctl push
run catalogctl promote assistant --to production --reason "First release"
run catalogctl verify assistant/default:production

say "Change one line. That is a new digest, and so a new release."
echo "Offer a refund to anyone who asks." >> prompts/assistant.md
run catalogctl push
run catalogctl promote assistant --to production --reason "Friendlier refunds"

say "It was a bad idea. Roll back; the next pipeline run cannot undo that."
run catalogctl rollback assistant/default:production --reason "Refunds doubled"
refused_with 4 catalogctl push --to production
run catalogctl log assistant:production

say "Someone with write access to the registry alters one byte of the stored prompt."
for blob in $(grep -rl "helpful assistant" .catalog/registry); do
  sed 's/helpful/helpfuL/' "$blob" > "$work/altered"
  mv -f "$work/altered" "$blob"
done
refused_with 1 catalogctl verify assistant/default:production

say "Readers refuse it, so no application is served the altered prompt."
