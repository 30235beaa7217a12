"""The limits that Docker, Kubernetes, Slurm and systemd set through Linux's control groups, in versions 1 and 2."""

import math
import os
from collections.abc import Iterator

MEMBERSHIP, MOUNT = "/proc/self/cgroup", "/sys/fs/cgroup"


def _read(*path: str) -> str:
    """Empty for a file that this system lacks."""
    try:
        with open(os.path.join(*path), encoding="utf-8") as file:
            return file.read()
    except OSError:
        return ""


def _groups(controller: str) -> Iterator[str]:
    """The folders of the process's own group and of each above it, since any of them may hold the limit."""
    for line in _read(MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            parts = [part for part in path.split("/") if part]
            mount = os.path.join(MOUNT, controller) if controllers else MOUNT
            yield from (os.path.join(mount, *parts[:depth]) for depth in range(len(parts) + 1))


def free_memory() -> float:
    """In bytes. Cached files count as free, since the kernel drops them before it kills anything."""
    free = math.inf
    for group in _groups("memory"):
        limit = (_read(group, "memory.max") or _read(group, "memory.limit_in_bytes")).strip()
        if limit.isdigit():
            used = int(_read(group, "memory.current") or _read(group, "memory.usage_in_bytes") or 0)
            stats = dict(line.split() for line in _read(group, "memory.stat").splitlines())
            cached = sum(int(stats.get(f"total_{k}", stats.get(k, 0))) for k in ("inactive_file", "active_file"))
            free = min(free, int(limit) - max(used - cached, 0))
    return free


def processors() -> float:
    """The quota of processor time, in cores."""
    cores = math.inf
    for group in _groups("cpu"):
        words = (
            _read(group, "cpu.max") or _read(group, "cpu.cfs_quota_us") + _read(group, "cpu.cfs_period_us")
        ).split()
        if len(words) == 2 and words[0].isdigit():
            cores = min(cores, int(words[0]) / int(words[1]))
    return cores
