"""Runs independent pieces of one call on an executor or a Dask client."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

MOST_PIECES = 64
Outcome = TypeVar("Outcome")
Progress = Callable[[float], None] | None


def run_pieces(pieces: Sequence[Callable[[Progress], Outcome]], executor: Any, progress: Progress) -> Iterator[Outcome]:
    """Yields each piece's outcome in order. A piece takes a function that it tells of its own progress."""
    if executor is None:
        for done, piece in enumerate(pieces):
            yield piece(progress and (lambda part, done=done: progress((done + part) / len(pieces))))  # type: ignore[misc]
        return
    from concurrent.futures import BrokenExecutor

    if not hasattr(executor, "submit"):
        raise TypeError(f"executor must be a concurrent.futures executor or a Dask client, but got {executor!r:.60}.")
    executor = executor.get_executor(pure=False) if hasattr(executor, "get_executor") else executor
    futures: list[Any] = []
    done = 0
    try:
        futures.extend(executor.submit(piece, None) for piece in pieces)
        while futures:
            yield futures[0].result()
            del futures[0]
            done += 1
            if progress:
                progress(done / len(pieces))
    except BrokenExecutor:  # Dask replaces a lost worker itself, but a process pool gives up
        yield from run_pieces(pieces[done:], None, None)
    finally:
        for future in futures:
            future.cancel()
