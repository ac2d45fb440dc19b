import io

from catalogctl.cli.terminal import FAILED, OK, Terminal


def test_a_pass_and_a_failure_differ_in_ascii():
    stream = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    Terminal(stream).line(OK, FAILED, " a → b")
    assert stream.buffer.getvalue() == b"+x a -> b\n"
