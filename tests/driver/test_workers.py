"""Work that is spread over forked processes is done whole, whatever becomes of them."""

import os
import sys
import time

import pytest
from anyshape.driver.builds import workers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


@pytest.fixture(autouse=True)
def three_cores(monkeypatch):
    monkeypatch.setattr(workers, "thread_count", lambda _: 3)


def results(function, count=40):
    with workers.in_processes(function, count) as found:
        return sorted(found)


def test_each_item_is_done_once_in_one_of_several_processes():
    numbers, processes = zip(*results(lambda n: (n, time.sleep(0.01) or os.getpid())))
    assert numbers == tuple(range(40))
    assert len(set(processes)) > 1
    assert results(abs, workers.MAX_SHARED + 5) == list(range(workers.MAX_SHARED + 5))


def test_the_items_of_a_process_that_dies_are_done_again():
    parent = os.getpid()
    assert results(
        lambda n: time.sleep(0.002) or n if os.getpid() == parent else os._exit(1)
    ) == list(range(40))


@pytest.mark.parametrize("bad", [0, 39])
def test_an_error_is_raised_in_the_caller(bad):
    with pytest.raises(ZeroDivisionError):
        results(lambda n: 1 / (n - bad))
