"""Generated JSON values, and catalogs on disk."""

import shutil
from pathlib import Path

from hypothesis import strategies as st

SHOP = Path(__file__).parents[2] / "examples" / "shop"
BUNDLE = "support-agent-us-east"
BUNDLE_FILE = f"bundles/{BUNDLE}.yaml"
PROMPT_FILE = "prompts/support-system.md"
TOOLS_FILE = "tools/support-tools-v4.json"
SERVING_FILE = "serving/support-serve-default.yaml"

awkward_text = st.lists(
    st.sampled_from(
        [*"\n\r\t \ufeff\x85\u2028\x7f#'\"\\é😀", "---", "a: ", "no", "1e3", "0o7", "null", "<<", "{{ a }}"]
    ),
    max_size=6,
).map("".join)
texts = awkward_text | st.text(max_size=8)
numbers = st.integers(-(2**53) + 1, 2**53 - 1) | st.floats(-1e15, 1e15) | st.floats(1e21, 1e300)
json_values = st.recursive(
    st.none() | st.booleans() | numbers | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)


def copy_shop(target):
    """The example catalog without its policy, whose keys are not in the repository."""
    return Path(shutil.copytree(SHOP, target, ignore=shutil.ignore_patterns("trust.yaml", "keys", ".catalog")))


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def edit(root, name, old, new):
    text = (root / name).read_text(encoding="utf-8")
    assert old in text
    write(root, {name: text.replace(old, new, 1)})
