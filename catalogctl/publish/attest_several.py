"""Gives each of several bundles its own cases from one or more results, before anything is signed."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from catalogctl.model.bundle import Bundle
from catalogctl.model.errors import CatalogError, InvalidInput
from catalogctl.model.value import Value
from catalogctl.publish.attach_statement import signer_in_role
from catalogctl.publish.attest import dataset_of
from catalogctl.publish.evals.count_cases import (
    Run,
    Tally,
    has_a_stamp,
    is_only_about,
    is_stamped_for,
    own_cases,
    tally,
)
from catalogctl.publish.evals.result_file import read_run
from catalogctl.publish.evals.scores_results import as_scores_file
from catalogctl.publish.several_results import name_of, one_error
from catalogctl.signing.signer import Signer
from catalogctl.verify.policy import EVALUATOR, Policy


class EvalShare(Value):
    """What is attested for one bundle. `run` is stored, and only the bundle's own cases are counted."""

    run: Run
    cases: Tally
    dataset: str | None


def read_stamped_runs(files: Sequence[Path]) -> dict[str, Run]:
    """Returns each file's run by its path. Raises for one that names no bundle, since it could be about any."""
    runs = {str(file): read_run(file) for file in files}
    for path, run in runs.items():
        if not has_a_stamp(run):
            raise InvalidInput(
                "the result does not say which bundle was evaluated",
                path=path,
                hint="Nothing was signed. Use the fixture catalog_release, or the provider from `catalogctl export "
                "promptfoo`. To vouch for it yourself, attest one bundle at a time with --unstamped.",
            )
    return runs


def share_out(
    policy: Policy, signer: Signer | None, bundles: Sequence[Bundle], runs: Mapping[str, Run], dataset: str | None
) -> dict[Bundle, EvalShare]:
    """Returns each bundle's share of the runs. Raises for all the bundles that cannot be attested, at once."""
    shares, errors = {}, []
    for bundle in bundles:
        try:
            signer_in_role(policy, signer, bundle.product, EVALUATOR)
            path = _only_result(bundle, runs)
            cases = tally(own_cases(runs[path], bundle), bundle, path, allow_unstamped=False)
            run = runs[path]
            # Whoever may read one product's repository must not find another product's results there.
            if not is_only_about(run, [each for each in bundles if each.product == bundle.product]):
                run = as_scores_file(run, bundle, cases.cases)
            shares[bundle] = EvalShare(run, cases, dataset_of(bundle, dataset))
        except CatalogError as error:
            errors.append((name_of(bundle), error))
    if errors:
        raise one_error(errors, "Nothing was signed.")
    return shares


def _only_result(bundle: Bundle, runs: Mapping[str, Run]) -> str:
    paths = [path for path, run in runs.items() if is_stamped_for(run, bundle)]
    if not paths:
        raise InvalidInput("no result is stamped for it", hint="Evaluate that bundle too, or leave it out.")
    if len(paths) > 1:
        # One run opens a gate, so one half of a split suite could open it alone.
        raise InvalidInput(
            f"both {paths[0]} and {paths[1]} are stamped for it", hint="Give all of a bundle's cases in one file."
        )
    return paths[0]
