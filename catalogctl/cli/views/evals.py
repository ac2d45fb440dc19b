"""Shows a bundle's runs, and its scores beside the last evaluated bundle's, as text and as Markdown."""

from collections.abc import Iterator, Sequence

from catalogctl.cli.terminal import FAILED, OK, Span, Terminal
from catalogctl.cli.views.markdown_text import markdown_code
from catalogctl.model.counts_and_lists import counted, some_of
from catalogctl.model.digests import short
from catalogctl.release.eval_drop import short_case_name
from catalogctl.session.eval_documents import (
    BaselineDocument,
    EvalsDocument,
    JudgedRunDocument,
)
from catalogctl.session.eval_text import (
    cases_text,
    datasets_text,
    gate_shortfalls,
    max_drop_text,
    metric_rows,
    score_text,
)
from catalogctl.verify.eval_gate import quoted

# No list is longer than this. --json has them whole.
_MOST = 20
_NO_BASELINE = "Nothing to compare with: the label has this bundle already, or has had none that was evaluated."


def show_evals(out: Terminal, documents: Sequence[EvalsDocument], *, with_shortfalls: bool = False) -> None:
    """`with_shortfalls` is for a command that does not say elsewhere what the gate misses."""
    for each in documents:
        out.line((f"Evals of {each.product}@{short(each.bundle_digest)}, for {each.label}", "bold"))
        runs = _runs_shown(each.runs)
        out.table(map(_run_row, runs), indent=2)
        _show_rest(out, len(each.runs) - len(runs), "run")
        for shortfall in gate_shortfalls(each) if with_shortfalls else ():
            out.line("  ", FAILED, f" Short of the gate: {shortfall}")
        for baseline in each.baselines:
            _show_baseline(out, baseline)
        if _lacks_a_baseline(each):
            out.line((f"  {_NO_BASELINE}", "dim"))
        if each.problem:
            out.line((f"  Not all could be read: {each.problem}", "yellow"))
        out.line()


def _show_baseline(out: Terminal, baseline: BaselineDocument) -> None:
    heading = f"  Beside {short(baseline.bundle_digest)}, of {baseline.label} in {some_of(baseline.scopes, 4)}"
    if baseline.problem:
        out.line((f"{heading}: {baseline.problem}", "yellow"))
    for pair in baseline.pairs:
        out.line((heading, "bold"), datasets_text(pair))
        metrics = metric_rows(pair)
        rows = [("passed", score_text(pair.candidate), score_text(pair.baseline)), *metrics[:_MOST]]
        out.table(rows, ("", "candidate", baseline.label), indent=4)
        _show_rest(out, len(metrics) - _MOST, "metric", "    ")
        out.line(f"    {cases_text(pair)}")
        for case in pair.newly_failing[:_MOST]:
            out.line("    ", FAILED, " ", short_case_name(case))
        _show_rest(out, len(pair.newly_failing) - _MOST, "case", "    ")
    if baseline.max_drop is not None:
        out.line("  ", OK if baseline.meets_max_drop else FAILED, f" {max_drop_text(baseline)}")


def _show_rest(out: Terminal, count: int, noun: str, indent: str = "  ") -> None:
    for words in _rest(count, noun):
        out.line(indent, (words, "dim"))


def evals_markdown(documents: Sequence[EvalsDocument], *, with_shortfalls: bool = False) -> Iterator[str]:
    """Yields blocks of Markdown. Users' text is set as code in lists, since a table would end its cell at a `|`."""
    for each in documents:
        yield f"**Evals** of {markdown_code(f'{each.product}@{short(each.bundle_digest)}')}, for {each.label}"
        runs = _runs_shown(each.runs)
        if runs:
            yield _list([*map(_run_item, runs), *_rest(len(each.runs) - len(runs), "run")])
        if with_shortfalls and (shortfalls := gate_shortfalls(each)):
            yield "✗ Short of the gate:"
            yield _list(list(map(markdown_code, shortfalls)))
        for baseline in each.baselines:
            yield from _baseline_markdown(baseline)
        if _lacks_a_baseline(each):
            yield _NO_BASELINE
        if each.problem:
            yield f"Not all could be read: {markdown_code(each.problem)}"


def _baseline_markdown(baseline: BaselineDocument) -> Iterator[str]:
    where = markdown_code(f"{baseline.label} in {some_of(baseline.scopes, 4)}")
    heading = f"Beside {markdown_code(short(baseline.bundle_digest))}, of {where}"
    if baseline.problem:
        yield f"{heading}: {markdown_code(baseline.problem)}"
    for pair in baseline.pairs:
        metrics = metric_rows(pair)
        items = [f"passed: **{score_text(pair.candidate)}**, against {score_text(pair.baseline)}"]
        items += [f"{markdown_code(name)}: **{now}**, against {before}" for name, now, before in metrics[:_MOST]]
        datasets = datasets_text(pair).removeprefix(", ")
        yield f"{heading}, {markdown_code(datasets)}:" if datasets else f"{heading}:"
        yield _list([*items, *_rest(len(metrics) - _MOST, "metric")])
        yield cases_text(pair)
        if names := [f"✗ {markdown_code(short_case_name(case))}" for case in pair.newly_failing[:_MOST]]:
            yield _list([*names, *_rest(len(pair.newly_failing) - _MOST, "case")])
    if baseline.max_drop is not None:
        yield f"{'✓' if baseline.meets_max_drop else '✗'} {max_drop_text(baseline)}"


def _lacks_a_baseline(document: EvalsDocument) -> bool:
    """A run that is not attested is shown only to be compared, so the reader is told why it is not."""
    return any(run.signer is None for run in document.runs) and not (document.baselines or document.problem)


def _run_item(run: JudgedRunDocument) -> str:
    dataset = f" on {markdown_code(quoted(run.dataset))}" if run.dataset else ""
    mark = "" if run.shortfalls is None else "✗ " if run.shortfalls else "✓ "
    if run.signer is None:
        return f"{mark}{score_text(run)}{dataset}, **not attested**"
    item = f"{mark}{run.time}: {score_text(run)}{dataset}, by {markdown_code(run.signer)}"
    return f"{item}; **decides**" if run.decides else item


def _list(items: Sequence[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _runs_shown(runs: Sequence[JudgedRunDocument]) -> list[JudgedRunDocument]:
    return [run for index, run in enumerate(runs) if index < _MOST or run.decides]


def _run_row(run: JudgedRunDocument) -> list[Span]:
    mark = " " if run.shortfalls is None else FAILED if run.shortfalls else OK
    dataset = quoted(run.dataset) if run.dataset else ""
    metrics = some_of([f"{quoted(name)} {mean:g}" for name, mean in run.metrics.items()], 3)
    if run.signer is None:
        return [mark, score_text(run), dataset, metrics, ("not attested", "yellow")]
    cells: list[Span] = [mark, run.time, score_text(run), dataset, metrics, (f"by {run.signer}", "dim")]
    return [*cells, ("decides" if run.decides else "", "bold")]


def _rest(count: int, noun: str) -> list[str]:
    return [f"and {counted(count, f'more {noun}')}; see --json"] if count > 0 else []
