"""Reads an eval's result file in either format, and stores it as an artifact or reads that back."""

from pathlib import Path

from catalogctl.fetch.product import ProductReader
from catalogctl.model.errors import InvalidInput, Malformed
from catalogctl.model.limits import MIB
from catalogctl.model.manifest import Artifact, build_manifest, describe, media_type, parse_manifest
from catalogctl.publish.evals.junit import read_junit
from catalogctl.publish.evals.promptfoo import read_promptfoo
from catalogctl.publish.evals.tally import Run
from catalogctl.store.artifacts import read_blob

KIND = "eval-result"
MAX_RESULT_BYTES = 64 * MIB
DATASET_ANNOTATION = "catalog.corp/eval-dataset"

_TITLES = {"application/json": "result.json", "application/xml": "result.xml"}
_READERS = {b"{": read_promptfoo, b"<": read_junit}
# A file may start with white space, and with byte order marks and padding in UTF-8 or UTF-16.
_LEADING = b" \t\r\n\0\xef\xbb\xbf\xff\xfe"


def read_run(file: Path) -> Run:
    path = str(file)
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_RESULT_BYTES + 1)
    except OSError as error:
        cause = (error.strerror or "unknown cause").lower()
        raise InvalidInput(f"cannot read the file: {cause}", path=path, hint="Check the path after --eval.") from None
    _check_size(data, path)
    read = _READERS.get(data.lstrip(_LEADING)[:1])
    if read is None:
        raise InvalidInput(
            "the file is neither promptfoo's JSON nor JUnit XML" if data.strip() else "the file is empty",
            path=path,
            hint="Write it with `promptfoo eval -o FILE.json` or `pytest --junitxml FILE`.",
        )
    run = read(data, path)
    _check_size(run.stored, path)
    return run


def result_artifact(run: Run, dataset: str | None) -> Artifact:
    layer = describe(run.stored, run.media_type, title=_TITLES[run.media_type])
    annotations = {DATASET_ANNOTATION: dataset} if dataset else None
    return Artifact(build_manifest(media_type(KIND), [layer], annotations=annotations), (run.stored,))


def read_eval_result(content: ProductReader, digest: str) -> bytes:
    """Returns the stored file that an eval statement names as its `result`, checked against that digest."""
    layers = parse_manifest(content.manifest(digest, "the eval result"), KIND).layers
    if len(layers) != 1 or not 0 <= layers[0].size <= MAX_RESULT_BYTES:
        raise Malformed(f"the eval result {digest} is not one layer of at most {MAX_RESULT_BYTES // MIB} MiB")
    return read_blob(content.repository, layers[0])


def _check_size(data: bytes, path: str) -> None:
    if len(data) > MAX_RESULT_BYTES:
        raise InvalidInput(
            f"the result is past the limit of {MAX_RESULT_BYTES // MIB} MiB",
            path=path,
            hint="Leave long outputs out, as PROMPTFOO_STRIP_RESPONSE_OUTPUT=true does.",
        )
