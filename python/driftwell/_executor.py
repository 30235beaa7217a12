"""Runs independent pieces of one call on an executor or a Dask client."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

MOST_PIECES = 64
Outcome = TypeVar("Outcome")
Progress = Callable[[float], None] | None


@dataclass(frozen=True)
class _Portable:
    """A piece that a plain process pool can send, whatever lambdas it holds."""

    piece: Callable[[Progress], Any]
    check: Progress = None
    """Raises once the call has been given up, since Ctrl-C does not reach other threads. It stays in this process."""

    def __call__(self) -> Any:
        return self.piece(self.check)

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return _received, (cloudpickle.dumps(self.piece),)


def _received(payload: bytes) -> _Portable:
    import pickle

    return _Portable(pickle.loads(payload))


def _run_here(pieces: Sequence[Callable[[Progress], Outcome]], first: int, progress: Progress) -> Iterator[Outcome]:
    for done in range(first, len(pieces)):
        yield pieces[done](progress and (lambda part, done=done: progress((done + part) / len(pieces))))  # type: ignore[misc]


def run_pieces(pieces: Sequence[Callable[[Progress], Outcome]], executor: Any, progress: Progress) -> Iterator[Outcome]:
    """Yields each piece's outcome in order. A piece takes a function that it tells of its own progress."""
    if executor is None:
        yield from _run_here(pieces, 0, progress)
        return
    import logging
    from concurrent.futures import BrokenExecutor, CancelledError

    if isinstance(executor, type) or not hasattr(executor, "submit"):
        raise TypeError(f"executor must be a concurrent.futures executor or a Dask client, but got {executor!r:.60}.")
    executor = executor.get_executor(pure=False) if hasattr(executor, "get_executor") else executor
    futures: deque[Any] = deque()
    done, abandoned = 0, False

    def check(_: float) -> None:
        if abandoned:
            raise CancelledError

    try:
        futures.extend(executor.submit(_Portable(piece, check)) for piece in pieces)
        while futures:
            yield futures[0].result()
            futures.popleft()
            done += 1
            if progress:
                progress(done / len(pieces))
    except BrokenExecutor:  # Dask replaces a lost worker itself, but a process pool gives up
        message = f"The executor lost a worker and stopped, so the last {len(pieces) - done} pieces run here."
        logging.getLogger("driftwell").warning(message)
        yield from _run_here(pieces, done, progress)
    finally:
        abandoned = True
        for future in futures:
            future.cancel()
