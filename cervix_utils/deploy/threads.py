"""Keep every core at work while batches of cells pass through a model."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import torch

from cervix_utils.deploy.model import Model

MOST_THREADS = 4  # each holds a batch's activations


def through_model[Item, Result](
    work: Callable[[Model, Item], Result], model: Model, items: Iterator[Item]
) -> Iterator[Result]:
    """`work(model, item)` for each item, in order. The next item is read and decoded in the meantime."""
    if model.device == "cpu":
        return _side_by_side(work, model, items)
    return (work(model, item) for item in _one_ahead(items))


def _side_by_side[Item, Result](
    work: Callable[[Model, Item], Result], model: Model, items: Iterator[Item]
) -> Iterator[Result]:
    """A batch for each thread. Cores that share one small network would wait for each other at each layer."""
    cores = torch.get_num_threads()
    count = min(cores, MOST_THREADS)
    twins = [model.twin() for _ in range(count)]
    this_thread = threading.local()

    def start() -> None:
        torch.set_num_threads(cores // count)
        this_thread.model = twins.pop()

    def work_in_thread(item: Item) -> Result:
        return work(this_thread.model, item)

    threads = ThreadPoolExecutor(count, initializer=start)
    under_way = deque[Future[Result]]()
    try:
        for item in items:
            under_way.append(threads.submit(work_in_thread, item))
            if len(under_way) > count:
                yield under_way.popleft().result()
        while under_way:
            yield under_way.popleft().result()
    finally:
        threads.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)  # or threads that start later would inherit the smaller number


def _one_ahead[Item](items: Iterator[Item]) -> Iterator[Item]:
    """The same items. A thread makes each while the one before is in use."""
    with ThreadPoolExecutor(1) as thread:
        upcoming = thread.submit(next, items, None)
        while (item := upcoming.result()) is not None:
            upcoming = thread.submit(next, items, None)
            yield item
