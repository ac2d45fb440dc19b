"""Sets the limits on size and nesting. An error for passing one of them names the limit."""

MIB = 1024 * 1024

MAX_FILE_BYTES = 4 * MIB
MAX_MANIFEST_BYTES = 4 * MIB
MAX_BUNDLE_BYTES = 64 * MIB
MAX_RECORD_BYTES = 64 * MIB
MAX_ENVELOPE_BYTES = 4 * MIB
MAX_DEPTH = 100
MAX_NODES = 1_000_000
# This bounds the index that stands in for a referrers API. Release 0.1 refuses a longer one.
MAX_REFERRERS = 1_000
# A bundle that is evaluated every night outgrows that index. Its statements are then found by tag, or through the API.
MAX_STATEMENTS = 20_000
MAX_EXACT_INTEGER = 2**53 - 1
