"""Runs independent pieces of one call on an executor or a Dask client.

A call is a `work(piece, progress)`, which holds all that its pieces share, and a list of small pieces.
"""

import functools
import operator
import pickle
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any
lazy import logging
lazy from concurrent.futures import BrokenExecutor, CancelledError, ThreadPoolExecutor

lazy import cloudpickle
lazy from distributed import Event

MOST_PIECES = 64
_DASK_CHUNK = 1 << 23
"""Dask warns of a task that carries over 10 MB."""

type Progress = Callable[[float], None] | None
type Work[Outcome] = Callable[[Any, Progress], Outcome]


def _given_up() -> Exception:
    return CancelledError()


class _Pool:
    """A `concurrent.futures` executor. Threads call `work` itself, and processes get a copy, lambdas and all."""

    def __init__(self, executor: Any, work: Work) -> None:
        self._executor, self._work, self._stopped = executor, work, False
        self._payload = b""

    def submit(self, piece: Any) -> Any:
        return self._executor.submit(functools.partial(self, piece))

    def stop(self) -> None:
        self._stopped = True

    def __call__(self, piece: Any) -> Any:
        return self._work(piece, self._check)

    def _check(self, _: float) -> None:
        """Ctrl-C reaches other processes of the terminal, but not other threads."""
        if self._stopped:
            raise _given_up()

    def __reduce__(self) -> tuple[Any, ...]:
        self._payload = self._payload or cloudpickle.dumps(self._work)
        return _received, (self._payload,)


def _received(payload: bytes) -> _Pool:
    return _Pool(None, pickle.loads(payload))


class _Cluster:
    """A Dask client.

    `work` is sent once, as tasks, which unlike scattered data survive a lost worker. The scheduler sees only bytes and
    the standard library, so it needs neither driftwell nor the user's modules.
    """

    def __init__(self, client: Any, work: Work) -> None:
        self._client, self._stopped = client, Event(client=client)
        payload = cloudpickle.dumps(_OnWorker(work, self._stopped.name))
        chunks = [self._task(bytes, payload[k : k + _DASK_CHUNK]) for k in range(0, len(payload), _DASK_CHUNK)]
        self._work = self._task(pickle.loads, self._task(bytes.join, b"", chunks))

    def _task(self, function: Any, *arguments: Any) -> Any:
        return self._client.submit(function, *arguments, pure=False)

    def submit(self, piece: Any) -> Any:
        return self._task(operator.call, self._work, cloudpickle.dumps(piece))

    def stop(self) -> None:
        if self._client.status == "running":
            self._stopped.set()


class _OnWorker:
    """Dask never stops a running task, so a piece looks at an event whenever it would report progress."""

    def __init__(self, work: Work, event: str) -> None:
        self._work, self._event = work, event

    def __call__(self, piece: bytes) -> Any:
        return self._work(pickle.loads(piece), self._check)

    def _check(self, _: float) -> None:
        if Event(self._event).is_set():
            raise _given_up()


def share_of(progress: Progress, done: int, count: int) -> Progress:
    """For the next of `count` equal parts."""
    return progress and (lambda part: progress((done + part) / count))


def _run_here[Outcome](work: Work[Outcome], pieces: Sequence[Any], first: int, progress: Progress) -> Iterator[Outcome]:
    for done in range(first, len(pieces)):
        yield work(pieces[done], share_of(progress, done, len(pieces)))


def run_pieces[Outcome](
    work: Work[Outcome], pieces: Sequence[Any], executor: Any, progress: Progress, threads: int = 1
) -> Iterator[Outcome]:
    """Yields each piece's outcome in order. `work` takes a piece, and a function that it tells of its progress. With
    no executor, the pieces share so many threads."""
    if executor is None and min(threads, len(pieces)) > 1:
        with ThreadPoolExecutor(threads) as pool:
            yield from run_pieces(work, pieces, pool, progress)
        return
    if executor is None:
        yield from _run_here(work, pieces, 0, progress)
        return
    if isinstance(executor, type) or not hasattr(executor, "submit"):
        raise TypeError(f"executor must be a concurrent.futures executor or a Dask client, but got {executor!r:.60}.")
    workers = _Cluster(executor, work) if hasattr(executor, "get_executor") else _Pool(executor, work)
    futures: deque[Any] = deque()
    done = 0
    try:
        futures.extend(map(workers.submit, pieces))
        while futures:
            yield futures[0].result()
            futures.popleft()
            done += 1
            if progress:
                progress(done / len(pieces))
    except BrokenExecutor:  # Dask replaces a lost worker itself, but a process pool gives up
        message = f"The executor lost a worker and stopped, so the last {len(pieces) - done} pieces run here."
        logging.getLogger("driftwell").warning(message)
        yield from _run_here(work, pieces, done, progress)
    finally:
        if futures:
            workers.stop()
        for future in futures:
            future.cancel()
