"""Prints how peak memory grows with the job, and how long Ctrl-C takes, on Linux: python bench/resources.py"""

import multiprocessing
import sys
from pathlib import Path

from suites import growth

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from reliability.test_interrupts import LONG_CALLS, waits


def peak():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def added_memory(index, size):
    """The MiB by which a job raises the peak, beyond its inputs."""
    _, job, _ = list(growth.jobs())[index]
    call = job(size)
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from the present use
    before = peak()
    call()
    return peak() - before


def main():
    print("| Work | Smaller, MiB | Larger, MiB |\n| --- | --- | --- |")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for index, (work, _, size) in enumerate(growth.jobs()):
            small, large = (pool.apply(added_memory, (index, factor * size)) for factor in (3, 30))
            print(f"| {work}: {3 * size:,} to {30 * size:,} | {small:.1f} | {large:.1f} |", flush=True)
    print("\n| Long calls | Longest wait after Ctrl-C |\n| --- | --- |")
    for part, calls in LONG_CALLS.items():
        print(f"| {part}, {len(calls)} calls | {max(waits(calls)):.2f} s |", flush=True)


if __name__ == "__main__":
    main()
