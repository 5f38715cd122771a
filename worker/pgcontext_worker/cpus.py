"""How many CPUs this process may really use."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cpus(root: Path = Path("/")) -> int:
    """The affinity mask, or the tightest cgroup quota if that is less."""
    has_affinity = hasattr(os, "sched_getaffinity")
    visible = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return max(1, min([visible, *_quotas(root)]))


def _quotas(root: Path) -> Iterator[int]:
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, group = membership.split(":", 2)
        if not controllers:
            mount, files = root / "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = root / "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        own = Path(group.lstrip("/"))
        for ancestor in (own, *own.parents):
            with suppress(OSError, ValueError):  # No such file, or the quota is "max".
                text = " ".join((mount / ancestor / name).read_text() for name in files)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield round(quota / period)
