import pytest

from xlaflags import RunError
from xlaflags.worker import Worker, WorkerDied


def test_a_worker_is_reused_until_it_dies():
    with Worker() as worker:
        first = worker.call("os:getpid")
        with pytest.raises(RunError, match="ValueError"):
            worker.call("math:sqrt", -1)
        assert worker.call("os:getpid") == first
        with pytest.raises(WorkerDied, match=r"crashed \(SIGABRT\)"):
            worker.call("os:abort")
        with pytest.raises(WorkerDied, match="timed out"):
            worker.call("signal:pause", timeout=0.1)
        assert worker.call("os:getpid") != first


def test_each_call_hands_over_its_own_log_and_a_crash_its_last_words():
    logs = []
    with Worker(on_log=logs.append) as worker:
        worker.call("os:write", 2, b"one\n*** Begin stack trace ***\n\t\n*** End stack trace ***\n")
        worker.call("os:write", 2, b"two\n")
        with pytest.raises(WorkerDied, match="last words"):
            worker.call("sys:exit", "last words")
    assert logs == ["one\n", "two\n"]
