import threading
import time
from functools import partial

import pytest

from catalogctl.util.concurrency import gather


def test_calls_run_at_once_and_results_keep_their_order():
    everyone = threading.Barrier(40, timeout=30)

    def meet(number):
        everyone.wait()
        return number

    assert gather(partial(meet, number) for number in range(40)) == list(range(40))


def test_nesting_deeper_than_there_are_threads_finishes():
    def count(depth):
        time.sleep(0.001)
        return sum(gather([partial(count, depth - 1)] * 6)) if depth else 1

    assert count(4) == 6**4


def test_the_first_error_in_order_is_raised_once_nothing_runs():
    everyone, finished = threading.Barrier(3, timeout=30), []

    def call(pause, error):
        everyone.wait()
        time.sleep(pause)
        finished.append(error)
        if error:
            raise error

    with pytest.raises(KeyError):
        gather([partial(call, 0.02, KeyError), partial(call, 0, ValueError), partial(call, 0.1, None)])
    assert len(finished) == 3
