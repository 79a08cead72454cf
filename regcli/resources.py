"""The cores and memory that this process may use, within the limits of its container."""

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def cores() -> int:
    """Return the number of usable cores. OMP_NUM_THREADS lowers it, as it does for torch."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for folder in _list_cgroup_folders("cpu"):
        quota = _read_numbers(folder / "cpu.max") or [
            *_read_numbers(folder / "cpu.cfs_quota_us"),
            *_read_numbers(folder / "cpu.cfs_period_us"),
        ]
        if len(quota) == 2:  # The time allowed in each period, and the period. With no limit there is only the period.
            limits.append(math.ceil(quota[0] / quota[1]))
    requested = os.environ.get("OMP_NUM_THREADS", "")
    if requested.isdecimal() and int(requested):
        limits.append(int(requested))
    return min(limits)


def memory() -> int:
    """Return the usable memory in bytes."""
    import psutil

    limits = [psutil.virtual_memory().total]
    if sys.platform != "win32":
        import resource

        if (cap := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:  # ulimit -v
            limits.append(cap)
    for folder in _list_cgroup_folders("memory"):
        limits += _read_numbers(folder / "memory.max") + _read_numbers(folder / "memory.limit_in_bytes")
    return min(limits)


def _list_cgroup_folders(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's cgroup (version 1 or 2) and of its ancestors, whose limits also apply."""
    for line in _read_text(OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root = CGROUP_ROOT / controller if controllers else CGROUP_ROOT
            group = PurePosixPath(path.lstrip("/"))
            yield from (root / folder for folder in (group, *group.parents))


def _read_numbers(file: Path) -> list[int]:
    """Return the positive numbers in a file. This leaves out `max` and -1, which mean that there is no limit."""
    return [int(word) for word in _read_text(file).split() if word.isdecimal() and int(word)]


def _read_text(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""
