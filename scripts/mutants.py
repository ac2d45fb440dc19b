"""Changes the verifier and the preconditions in one small way at a time, and fails if no test notices a change.

The changes are those of mutmut's operators, and three more that leave out a step. They are run here, because
`mutmut run` passes over properties and constants, and collects the tests anew for each mutant.
"""

import argparse
import ast
import difflib
import gc
import importlib
import inspect
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections import Counter, defaultdict
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from pathlib import Path

import libcst as cst
import libcst.matchers as m
import pytest
from libcst.metadata import MetadataWrapper, PositionProvider
from mutmut.mutation.mutators import mutation_operators

# Each group of source files is judged by its own direct tests alone.
TESTS_OF = {
    "catalogctl/verify/*.py": "tests/verify/test_check_*.py",
    "catalogctl/release/preconditions.py": "tests/release/test_preconditions.py",
}
EQUIVALENT = Path("tests/verify/equivalent_mutants.txt")
PYTEST_OPTIONS = ["-qq", "--noconftest", "--disable-plugin-autoload", "-p", "no:cacheprovider"]
# A test that uses this much processor time is taken to be in an endless loop.
MAX_TEST_SECONDS = 3
# The exit code of a fork in which a test failed. A fault of this script must not count as that.
KILLED = 10


def without_operand(node):
    for operand in (node.left, node.right):
        yield operand.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])


def without_statement(node):
    if not m.matches(node, m.Expr(m.SimpleString())):
        yield cst.Pass()


def without_filter(node):
    if node.ifs:
        yield node.with_changes(ifs=())


OPERATORS = [
    # Each string is changed once, which makes changing its case as well redundant.
    *((kind, operator) for kind, name, operator in mutation_operators if name not in ("string.lower", "string.upper")),
    (cst.BooleanOperation, without_operand),
    (cst.Expr | cst.Raise | cst.Del, without_statement),
    (cst.CompFor, without_filter),
]

_SPACED = m.MatchIfTrue(lambda text: " " in text)
_TEXT = m.SimpleString(_SPACED) | m.FormattedString([m.ZeroOrMore(), m.FormattedStringText(_SPACED), m.ZeroOrMore()])
_HINT = m.Arg(keyword=m.Name("hint")) | m.Assign([m.AssignTarget(m.Name("hint"))])
_TYPE_ALIAS = m.Assign([m.AssignTarget(m.Name(m.MatchRegex(r"_?[A-Z]([a-z]\w*)?")))])
_TYPING = m.Annotation() | _TYPE_ALIAS | m.AnnAssign(value=m.Name("None")) | m.Assert()
NOT_MUTATED = _TEXT | m.ConcatenatedString() | _HINT | _TYPING | m.Decorator() | m.Import() | m.ImportFrom()
_FALSE, _NONE = (m.Name(name) | m.Arg(m.Name(name)) for name in ("False", "None"))


@dataclass
class Mutant:
    path: Path
    # The function, method or other statement of a module or class in which `old` becomes `new`.
    statement: cst.CSTNode
    names: tuple[str, ...]
    old: cst.CSTNode
    new: cst.CSTNode
    module: cst.Module
    lines: range
    statement_lines: range

    @property
    def module_name(self):
        return ".".join(self.path.with_suffix("").parts)

    def mutated(self, tree):
        return self.module.code_for_node(tree.deep_replace(self.old, self.new))

    def key(self):
        """Returns the function and the changed line. Neither formatting nor an edit elsewhere changes that."""
        sources = self.module.code_for_node(self.statement), self.mutated(self.statement)
        before, after = ([line.strip() for line in ast.unparse(ast.parse(each)).splitlines()] for each in sources)
        changed = [line for line in difflib.ndiff(before, after) if line[0] in "+-" and line != "+ pass"]
        line = next((line for line in changed if line[0] == "+"), changed[0])
        return f"{'.'.join((self.path.stem, *self.names))}: {line}"


def mutants_of(path):
    wrapper = MetadataWrapper(cst.parse_module(path.read_text()))
    positions = wrapper.resolve(PositionProvider)

    def lines(node):
        return range(positions[node].start.line, positions[node].end.line + 1)

    for names, statement in statements_of(wrapper.module.body):
        for old in nodes_of(statement):
            for new in (new for kind, operator in OPERATORS if isinstance(old, kind) for new in operator(old)):
                if is_worth_trying(old, new):
                    yield Mutant(path, statement, names, old, new, wrapper.module, lines(old), lines(statement))


def is_worth_trying(old, new):
    """Returns False for a change that only takes a hint away, or puts None in place of False."""
    removed, added = set(old.children) - set(new.children), set(new.children) - set(old.children)

    def has(nodes, matcher):
        return any(m.matches(node, matcher) for node in nodes)

    return not (has(removed, _HINT) or (has(removed, _FALSE) and has(added, _NONE)))


def statements_of(body, names=()):
    for statement in body:
        if isinstance(statement, cst.ClassDef):
            yield from statements_of(statement.body.body, (*names, statement.name.value))
        else:
            yield (*names, statement.name.value) if isinstance(statement, cst.FunctionDef) else names, statement


def nodes_of(node):
    if not m.matches(node, NOT_MUTATED):
        yield node
        for child in node.children:
            yield from nodes_of(child)


def replace_function(mutant):
    """Gives the loaded function the mutant's code, so that every module which has imported it gets that too."""
    target = module = importlib.import_module(mutant.module_name)
    for name in mutant.names:
        target = vars(target)[name]
    for wrapped in ("fget", "_compute", "__func__"):
        target = getattr(target, wrapped, target)
    definition = ast.parse(mutant.mutated(mutant.statement))
    definition.body[0].decorator_list = []
    defined = {}
    exec(compile(definition, mutant.path, "exec"), vars(module), defined)
    for attribute in ("__code__", "__defaults__", "__kwdefaults__"):
        setattr(inspect.unwrap(target), attribute, getattr(defined[mutant.names[-1]], attribute))


def replace_module(mutant):
    """Forgets the project's modules, so that they are imported again with the mutant. Constants need that."""
    for name in [name for name in sys.modules if name.startswith(("catalogctl.", "tests."))]:
        del sys.modules[name]
    code, get_code = compile(mutant.mutated(mutant.module), mutant.path, "exec"), SourceFileLoader.get_code
    SourceFileLoader.get_code = lambda loader, name: code if name == mutant.module_name else get_code(loader, name)


class StopAtFailure:
    """Ends the process at the first failure, without the time that a report would take."""

    def pytest_runtest_setup(self):
        signal.setitimer(signal.ITIMER_VIRTUAL, MAX_TEST_SECONDS)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call):
        if call.excinfo:
            os._exit(KILLED)


class Run:
    """Stands in for pytest's loop: notes which tests reach each line, and runs those for each mutant in a fork."""

    def __init__(self, mutants, test_files, jobs):
        self.mutants, self.test_files, self.jobs = mutants, test_files, jobs

    def pytest_runtestloop(self, session):
        global current_run
        current_run, self.session = self, session
        forks = multiprocessing.get_context("fork")
        # The tests run in a fork here too, so that no mutant finds a cache that the real code has filled.
        with forks.Pool(1) as pool:
            self.tests_at = pool.apply(trace_tests)
        if session.testsfailed or self.tests_at is None:
            pytest.exit(f"Make these tests pass first: {' '.join(self.test_files)}", 2)
        gc.freeze()
        with forks.Pool(self.jobs) as pool:
            results = pool.map(survives, range(len(self.mutants)), chunksize=8)
        self.survivors = [mutant for mutant, survived in zip(self.mutants, results, strict=True) if survived]
        return True

    def trace_tests(self):
        tests_at = defaultdict(set)
        paths = {str(mutant.path.resolve()): mutant.path for mutant in self.mutants}

        def trace(frame, event, argument):
            if path := paths.get(frame.f_code.co_filename):
                tests_at[path, frame.f_lineno].add(index)
                return trace
            return None

        for index in range(len(self.session.items)):
            sys.settrace(trace)
            self.run_test(index)
            sys.settrace(None)
        return None if self.session.testsfailed else tests_at

    def run_test(self, index):
        item = self.session.items[index]
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)

    def tests_for(self, mutant):
        """Returns the tests that reach the mutant. Those that reach the rarest lines around it come first."""
        around = [self.tests_at[mutant.path, line] for line in mutant.statement_lines]
        reaching = set().union(*(self.tests_at[mutant.path, line] for line in mutant.lines)) or set().union(*around)
        return sorted(reaching, key=lambda test: -sum(1 / len(tests) for tests in around if test in tests))

    def try_mutant(self, mutant):
        """Returns only if every test passes."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(mutant.statement, cst.FunctionDef):
            self.session.config.pluginmanager.register(StopAtFailure())
            replace_function(mutant)
            for index in self.tests_for(mutant):
                self.run_test(index)
        else:
            replace_module(mutant)
            if pytest.main([*PYTEST_OPTIONS, *self.test_files], [StopAtFailure()]):
                os._exit(KILLED)


def trace_tests():
    return current_run.trace_tests()


def survives(index):
    mutant = current_run.mutants[index]
    if child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if code not in (0, KILLED, -signal.SIGVTALRM):
            raise RuntimeError(f"a mutant of {mutant.path}:{mutant.lines.start} could not be tried")
        return code == 0
    try:
        current_run.try_mutant(mutant)
        os._exit(0)
    finally:
        traceback.print_exc()
        os._exit(1)


def listed_as_equivalent(paths):
    """Reads paragraphs that each give a reason in `#` lines, and then the mutants that it is the reason for."""
    listed = Counter()
    for paragraph in EQUIVALENT.read_text().strip().split("\n\n"):
        if not paragraph.startswith("# "):
            sys.exit(f"{EQUIVALENT} gives no reason for {paragraph}")
        listed.update(line for line in paragraph.splitlines() if not line.startswith("#"))
    stems = {path.stem for path in paths}
    return Counter(key for key in listed.elements() if key.partition(":")[0].partition(".")[0] in stems)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="mutate only these source files")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many mutants to try at once")
    options = parser.parse_args()
    started, made, survivors, mutated = time.monotonic(), 0, [], []
    for sources, tests in TESTS_OF.items():
        paths = [path for path in sorted(Path().glob(sources)) if path in options.files or not options.files]
        if not paths:
            continue
        mutants = [mutant for path in paths for mutant in mutants_of(path)]
        run = Run(mutants, sorted(map(str, Path().glob(tests))), options.jobs)
        if pytest.main([*PYTEST_OPTIONS, "--capture=no", *run.test_files], [run]):
            return 2
        made += len(mutants)
        survivors += [(mutant.key(), mutant) for mutant in run.survivors]
        mutated += paths
    if not made:
        parser.error(f"name files among {' and '.join(TESTS_OF)}")
    listed, found = listed_as_equivalent(mutated), Counter(key for key, _ in survivors)
    unlisted, stale = found - listed, listed - found
    for key, mutant in survivors:
        if key in unlisted:
            print(f"{mutant.path}:{mutant.lines.start} survives: {key}")
    for key in stale:
        print(f"{EQUIVALENT} lists a mutant that is killed or gone: {key}")
    print(
        f"{made} mutants in {time.monotonic() - started:.0f}s: {made - len(survivors)} killed, "
        f"{(found & listed).total()} listed as equivalent, {unlisted.total()} surviving"
    )
    return 1 if unlisted or stale else 0


if __name__ == "__main__":
    sys.exit(main())
