"""The cores and memory that this process may use."""

import os


def cores() -> int:
    """Those that this process may use; OMP_NUM_THREADS lowers the number, as it does for torch."""
    present = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(present, int(asked)) if asked.isdigit() and int(asked) else present


def memory() -> int:
    """Return the limit in bytes."""
    import psutil

    return psutil.virtual_memory().total
