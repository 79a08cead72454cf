"""Using several cores through Python threads that each run whole operations.

torch's own threads share every operation and wait for each other at its end, so one core that is busy with another
program stalls them all. These threads wait only when their results are needed, and they sleep while they do.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

import torch

Item = TypeVar("Item")
Output = TypeVar("Output")


class _Pools(NamedTuple):
    workers: ThreadPoolExecutor
    prefetcher: ThreadPoolExecutor
    size: int


_pools: ContextVar[_Pools | None] = ContextVar("pools", default=None)


@contextmanager
def python_threads(count: int, torch_threads: int) -> Iterator[None]:
    """Let `parallel_map` use `count` Python threads, in each of which torch has `torch_threads` of its own."""
    old_threads = torch.get_num_threads()
    _set_torch_threads(torch_threads)
    pools = [ThreadPoolExecutor(size, "regcli", _set_torch_threads, (torch_threads,)) for size in (count, 1)]
    token = _pools.set(_Pools(pools[0], pools[1], count) if count > 1 else None)
    try:
        yield
    finally:
        _pools.reset(token)
        for pool in pools:
            pool.shutdown(cancel_futures=True)
        torch.set_flush_denormal(False)
        torch.set_num_threads(old_threads)


def parallel_map(function: Callable[[Item], Output], items: Iterable[Item]) -> Iterator[Output]:
    """Yield the results in order. They are computed with the caller's gradient mode and autocast."""
    if (pools := _pools.get()) is None:
        yield from map(function, items)
        return
    with_gradients, with_autocast = torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")

    def call(item: Item) -> Output:
        with torch.set_grad_enabled(with_gradients), torch.autocast("cpu", enabled=with_autocast):
            return function(item)

    pending: deque[Future[Output]] = deque()
    for item in items:
        pending.append(pools.workers.submit(call, item))
        if len(pending) > 4 * pools.size:  # Only a few items are in memory at once.
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def prefetch(items: Iterator[Item]) -> Iterator[Item]:
    """Yield the items, and prepare each one in the background while the one before it is in use."""
    if (pools := _pools.get()) is None:
        yield from items
        return
    upcoming = pools.prefetcher.submit(next, items, None)
    while (item := upcoming.result()) is not None:
        upcoming = pools.prefetcher.submit(next, items, None)
        yield item


def _set_torch_threads(count: int) -> None:
    torch.set_num_threads(count)
    # The moments of dead units decay into denormal numbers, on which a CPU is many times slower. The switch holds
    # for this thread only, and torch's threads would inherit it for good, so it is set only where there are none.
    torch.set_flush_denormal(count == 1)
