import math
import operator
import os
import platform
import subprocess
import sys
import textwrap
import time
from concurrent.futures import CancelledError
from contextlib import closing, suppress

import psutil
import pytest

from resight import ResightError
from resight.runtime import worker_process
from resight.runtime.process_pool import ProcessPool, reuse_workers
from resight.runtime.threads import prefetch_items
from resight.runtime.worker_process import WorkerLostError, WorkerProcess

HEARTBEAT_LOOP = """
import time
from resight.runtime.worker_process import send_heartbeat
for _ in range({}):
    time.sleep(0.1)
    send_heartbeat()
"""


@pytest.fixture
def worker():
    with closing(WorkerProcess()) as process:
        yield process


def wait_until(condition, timeout_seconds=30):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_exited(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_call_runs_a_function_given_by_reference_or_by_name(worker):
    assert worker.call(os.getpid) != os.getpid()
    assert worker.call("math:comb", 5, 2) == 10
    assert worker.call(os.getenv, "OMP_NUM_THREADS") == "1"


def test_submitted_requests_return_in_order_and_call_skips_the_rest(worker):
    for value in (4, 9, -1):
        worker.submit(math.sqrt, value)
    assert [worker.receive_result(), worker.receive_result()] == [2, 3]
    assert worker.call(math.sqrt, 25) == 5
    assert worker.pending_count == 0


def test_output_on_stdout_does_not_corrupt_replies(worker):
    assert worker.call(os.write, 1, b"noise") == 5


def test_an_exception_is_raised_with_the_remote_traceback(worker):
    with pytest.raises(ZeroDivisionError) as raised:
        worker.call(exec, "def divide(): 1 / 0\ndivide()", {})
    assert "in divide" in str(raised.value.__cause__)


def test_an_exception_that_is_returned_is_a_result(worker):
    assert isinstance(worker.call(ValueError, "value"), ValueError)


@pytest.mark.parametrize(
    ("request_arguments", "error_type", "message"),
    [
        ((exec, "raise KeyError(lambda: 0)"), RuntimeError, "KeyError"),
        (("threading:Lock",), TypeError, "cannot pickle"),
        (("absent_module:function",), ModuleNotFoundError, "absent_module"),
        ((has_exited, 0), ModuleNotFoundError, __name__),
    ],
)
def test_a_worker_survives_what_cannot_be_transferred(
    worker, request_arguments, error_type, message
):
    worker.call(exec, f"import sys; sys.modules[{__name__!r}] = None")
    with pytest.raises(error_type, match=message):
        worker.call(*request_arguments)
    assert worker.call(operator.add, 1, 2) == 3


def test_stream_yields_the_items_before_an_exception(worker):
    items = worker.stream(map, math.sqrt, [4, 9, -1])
    assert [next(items), next(items)] == [2, 3]
    with pytest.raises(ValueError):
        next(items)
    assert list(worker.stream(range, 100)) == list(range(100))


def test_an_abandoned_stream_closes_its_worker(worker):
    with closing(worker.stream("itertools:count")) as items:
        assert next(items) == 0
    assert not worker.is_alive


def test_only_a_worker_without_heartbeats_times_out(worker, monkeypatch):
    worker.call(os.getpid)  # start-up must not count towards the short timeout
    monkeypatch.setattr(worker_process, "WORKER_TIMEOUT_SECONDS", 3)
    worker.call(exec, HEARTBEAT_LOOP.format(35), {})
    with pytest.raises(WorkerLostError, match="hung for 3 s") as raised:
        worker.call(time.sleep, 60)
    assert raised.value.timed_out


def test_a_crash_fails_one_request_and_the_pool_replaces_the_worker():
    initialised_workers = []
    with ProcessPool(1, initialise_worker=initialised_workers.append) as pool:
        first_pid = pool.call(os.getpid)
        assert pool.call(os.getpid) == first_pid
        with pytest.raises(WorkerLostError, match="crashed"):
            pool.call(os._exit, 1)
        assert pool.call(os.getpid) != first_pid
    assert [process.is_alive for process in initialised_workers] == [False, False]


def test_workers_beyond_max_idle_count_are_closed():
    with ProcessPool(max_idle_count=1) as pool:
        workers = [pool.acquire(), pool.acquire()]
        for process in workers:
            pool.release(process)
        assert [process.is_alive for process in workers] == [True, False]


def donate_one_worker():
    with ProcessPool(1) as pool:
        pid = pool.call(os.getpid)
        pool.donate_idle_workers()
    return pid


def test_a_donated_worker_is_adopted_and_initialised_by_the_next_pool():
    initialised_workers = []
    with reuse_workers():
        pid = donate_one_worker()
        with ProcessPool(1, initialise_worker=initialised_workers.append) as pool:
            assert pool.call(os.getpid) == pid
        assert len(initialised_workers) == 1
        assert has_exited(pid)


def test_a_donated_worker_does_not_outlive_the_reuse_context():
    with reuse_workers():
        pid = donate_one_worker()
        assert not has_exited(pid)
    assert has_exited(pid)
    assert has_exited(donate_one_worker())


def test_closing_a_pool_ends_running_tasks_and_cancels_queued_ones():
    workers = []
    with ProcessPool(1, initialise_worker=workers.append) as pool:
        running, queued = (pool.start(pool.call, time.sleep, 60) for _ in range(2))
        wait_until(lambda: workers)
    with pytest.raises(WorkerLostError):
        running.result(30)
    with pytest.raises(CancelledError):
        queued.result(30)
    with pytest.raises(ResightError, match="closed"):
        pool.call(os.getpid)


def test_prefetching_yields_all_items_and_then_the_error():
    with prefetch_items(iter(range(5)), 2) as items:
        assert list(items) == [0, 1, 2, 3, 4]
    with prefetch_items(map(math.sqrt, [4, 9, -1]), 2) as items:
        assert [next(items), next(items)] == [2, 3]
        with pytest.raises(ValueError):
            next(items)


def test_prefetching_stops_a_fixed_number_of_items_ahead():
    def generate_slowly():
        for index in range(100):
            time.sleep(0.01)
            yield index

    source = generate_slowly()
    with prefetch_items(source, 2) as items:
        assert next(items) == 0
    assert next(source) == 3


def test_idle_and_busy_workers_exit_when_their_parent_is_killed():
    script = textwrap.dedent(f"""
        import os, time
        from resight.runtime.worker_process import WorkerProcess
        idle, busy = WorkerProcess(), WorkerProcess()
        pids = idle.call(os.getpid), busy.call(os.getpid)
        busy.submit(exec, {HEARTBEAT_LOOP.format(600)!r}, {{}})
        print(*pids, flush=True)
        time.sleep(60)
    """)
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        idle_pid, busy_pid = map(int, parent.stdout.readline().split())
        parent.kill()
    wait_until(lambda: has_exited(idle_pid) and has_exited(busy_pid))


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc's malloc")
def test_the_allocator_reuses_large_blocks_only_after_it_is_tuned():
    script = textwrap.dedent("""
        import resource, numpy, resight.numerics.arrays, resight.runtime.system
        def count_page_faults():
            initial_count = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            for _ in range(20):
                blocks = [numpy.ones(1 << 20, numpy.uint8) for _ in range(8)]
                del blocks
            return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - initial_count
        print(count_page_faults())
        resight.runtime.system.tune_allocator()
        print(count_page_faults())
    """)
    output = subprocess.check_output([sys.executable, "-c", script])
    default_fault_count, tuned_fault_count = map(int, output.split())
    assert tuned_fault_count < default_fault_count / 5
