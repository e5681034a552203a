import multiprocessing
import os
import time

import pytest

from lfd.common.errors import LfdError, log
from lfd.parallel import as_they_end, pool, run_jobs


def nap(seconds):
    log.warning("napping for %s", seconds)
    time.sleep(seconds)  # which raises for a negative number
    return seconds


def process_id(job):
    return os.getpid() if job else os._exit(1)


def unpicklable(_):
    return (x for x in "")


def test_results_and_warnings_keep_the_order_of_the_jobs(caplog):
    assert list(run_jobs(nap, [0.2, 0, 0.01], 2, None)) == [0.2, 0, 0.01]
    assert caplog.messages == ["napping for 0.2", "napping for 0", "napping for 0.01"]


def test_an_error_keeps_its_traceback_and_ends_the_other_jobs():
    with pytest.raises(ValueError, match=r"(?s)non-negative.*in nap"):
        list(run_jobs(nap, [-1, 3600], 2, None))
    assert not multiprocessing.active_children()
    with pytest.raises(TypeError, match="cannot pickle"):
        list(run_jobs(unpicklable, [0, 0], 2, None))


def test_a_pool_keeps_its_processes_and_long_jobs_get_their_own():
    with pool(process_id, 2) as each:
        assert len({*each([1] * 5), *each([1] * 5)}) == 2
    ended = dict(as_they_end(process_id, [0, 1, 2, 3], 2))
    assert isinstance(ended.pop(0), LfdError)
    assert len(set(ended.values())) == 3


def test_a_map_that_was_left_unread_does_not_answer_the_next():
    with pool(nap, 2) as each:
        assert next(each([0, 3600])) == 0
        assert list(each([0.02, 0.01])) == [0.02, 0.01]
