"""Tests of the work queue."""

import asyncio
import threading

from cclh import errors
from cclh.api.meta import NamespacedName
from cclh.operator.runtime import work_queue
from cclh.operator.runtime.reconciliation import ReconcileResult

SLOW_KEY, OTHER_KEY = NamespacedName("shop", "slow"), NamespacedName("shop", "other")


def run_scenario(reconcile_key, scenario):
    """Run `scenario(queue, next_call)`. `next_call()` awaits the next call and returns its key.

    `reconcile_key` returns the requeue delay in seconds, or None.
    """

    async def run_queue():
        loop, calls = asyncio.get_running_loop(), asyncio.Queue()

        def record_call(key):
            loop.call_soon_threadsafe(calls.put_nowait, key)
            return ReconcileResult(reconcile_key(key))

        queue = work_queue.WorkQueue(record_call, workers=2)
        await asyncio.wait_for(scenario(queue, calls.get), 30)
        await queue.close()
        assert calls.empty()

    asyncio.run(run_queue())


def test_changes_during_call_are_coalesced_and_do_not_block_other_keys():
    release = threading.Event()

    def reconcile_key(key):
        if key == SLOW_KEY:
            release.wait(30)

    async def drive_queue(queue, next_call):
        queue.add(SLOW_KEY)
        assert await next_call() == SLOW_KEY
        for key in (SLOW_KEY, SLOW_KEY, SLOW_KEY, OTHER_KEY):
            queue.add(key)
        assert await next_call() == OTHER_KEY
        release.set()
        assert await next_call() == SLOW_KEY

    run_scenario(reconcile_key, drive_queue)


def test_error_or_delay_requeues_and_change_cancels_delay(monkeypatch):
    monkeypatch.setattr(work_queue, "_MIN_BACKOFF_SECONDS", 0)
    outcomes = [errors.BackendError("down"), 0, 3600, None]

    def reconcile_key(key):
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    async def drive_queue(queue, next_call):
        queue.add(SLOW_KEY)
        for _ in range(3):
            await next_call()
        queue.add(SLOW_KEY)
        await next_call()

    run_scenario(reconcile_key, drive_queue)
    assert outcomes == []
