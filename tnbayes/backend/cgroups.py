"""The memory that Linux's control groups leave to this process: the limits of containers, Slurm and systemd."""

import math
import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

_PROCESS = Path("/proc/self")
_NO_LIMIT = 2**62  # bytes. For "max", version 1 writes the largest whole number of pages below 2^63


class _Names(NamedTuple):
    limit: str
    usage: str
    reclaimable: tuple[str, ...]  # in memory.stat. Unlike "file" and "cache", these leave out tmpfs, which stays


_VERSIONS = {  # by the type of the file system
    "cgroup": _Names("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
    "cgroup2": _Names("memory.max", "memory.current", ("active_file", "inactive_file", "slab_reclaimable")),
}


class _Group(NamedTuple):
    folder: Path
    names: _Names
    is_own: bool  # or an ancestor

    def free_bytes(self) -> float:
        try:
            limit = int((self.folder / self.names.limit).read_bytes())
            if limit >= _NO_LIMIT and not self.is_own:
                return math.inf
            usage, stat = int((self.folder / self.names.usage).read_bytes()), self._stat()
        except OSError, ValueError:  # no memory controller here, or "max"
            return math.inf
        limit = min(limit, stat.get("hierarchical_memory_limit", limit))  # which counts ancestors that are not mounted
        used = usage - sum(stat.get(name, 0) for name in self.names.reclaimable)
        return max(0, limit - max(0, used)) if limit < _NO_LIMIT else math.inf

    def _stat(self) -> dict[str, int]:
        with suppress(OSError):  # some sandboxes have none
            lines = (self.folder / "memory.stat").read_text().splitlines()
            return {name: int(value) for name, value in map(str.split, lines)}
        return {}


def free_bytes() -> float:
    """The least that is left under any limit. Page cache counts as free: the kernel reclaims it before it kills."""
    return min((group.free_bytes() for group in _groups(_PROCESS)), default=math.inf)


@cache
def _groups(process: Path) -> list[_Group]:
    """The process's group and its ancestors, as far up as they are mounted."""
    try:
        memberships, mounts = (os.fsdecode((process / name).read_bytes()) for name in ("cgroup", "mountinfo"))
    except OSError:
        return []
    paths = {
        "cgroup" if controllers else "cgroup2": Path(path)
        for controllers, path in re.findall(r"(?m)^\d+:([^:]*):(.*)", memberships)
        if not controllers or "memory" in controllers.split(",")
    }
    groups = []
    for root, point, kind, options in re.findall(r"(?m)^(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) \S* (\S+)", mounts):
        root, point = _unescaped(root), _unescaped(point)
        has_memory = kind in paths and (kind == "cgroup2" or "memory" in options.split(","))
        # A mount may show only other groups than ours.
        if has_memory and paths[kind].is_relative_to(root) and ".." not in (own := paths[kind].relative_to(root)).parts:
            groups += [_Group(point / path, _VERSIONS[kind], path == own) for path in (own, *own.parents)]
    return groups


def _unescaped(path: str) -> Path:
    """mountinfo writes spaces and backslashes in octal."""
    return Path(re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path))
