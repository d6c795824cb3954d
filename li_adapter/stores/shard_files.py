"""An Edge shard's folder: everything that depends on how its files are laid out."""

import json
import os
import shutil
from pathlib import Path

import qdrant_edge as edge

from li_adapter.errors import DamagedIndexError, StoreError

_CONFIG = "edge_config.json"
_MAX_WARMED_BYTES = 256 << 20
_READAHEAD_BYTES = 128 << 10  # Linux cuts longer advice short
# For what a write touches beside its own data: new log files, segments and index pages.
SPARE_BYTES = 8 << 20


class DiskFullError(StoreError):
    """A write was refused before it began."""


def require_space(path: Path, needed: int) -> None:
    """Edge writes through memory maps of sparse files, so a full disk would kill the process with SIGBUS."""
    if (free := shutil.disk_usage(path).free) < needed:
        raise DiskFullError(
            f"The disk of {str(path)!r} is nearly full: {free / 1e6:,.1f} MB are free, and this write needs "
            f"{needed / 1e6:,.1f} MB. Free some space, and try again."
        )


def allocated_bytes(path: Path) -> int:
    """Windows does not count blocks, so there a sparse file has its full size."""
    stats = (file.stat() for file in path.rglob("*"))
    return sum(stat.st_blocks * 512 if hasattr(stat, "st_blocks") else stat.st_size for stat in stats)


def is_shard(path: Path) -> bool:
    return (path / _CONFIG).is_file()


def create(path: Path, config: edge.EdgeConfig) -> None:
    """Leaves an empty, closed shard in a new folder."""
    require_space(path.parent, SPARE_BYTES)
    path.mkdir()
    edge.EdgeShard.create(str(path), config).close()
    # By default up to 64 MiB of spent log stay on disk. The engine has a setting for that; its Python API does not.
    settings = json.loads((path / _CONFIG).read_bytes())
    settings["wal_options"] = {"segment_capacity": 1 << 20, "segment_queue_len": 0, "retain_closed": 1}
    with (path / _CONFIG).open("w") as file:
        json.dump(settings, file)
        file.flush()
        os.fsync(file.fileno())
    shutil.rmtree(path / "wal")  # still empty, and made at the default size


def load(path: Path) -> edge.EdgeShard:
    try:
        shard = edge.EdgeShard.load(str(path))
    except Exception as error:
        if "WouldBlock" in str(error):
            raise StoreError(
                f"{str(path)!r} is locked: it is open in this or another process. "
                "Close it there, or use a Qdrant server to share a collection."
            ) from None
        raise DamagedIndexError(
            f"{str(path)!r} cannot be loaded ({str(error).partition('\n')[0]}). "
            "Check the folder's permissions, or restore it from a backup."
        ) from error
    warm(path)
    return shard


def unindexed_points(path: Path) -> int:
    """Counts the flushed points of the segments that take writes, which have eight bytes of version each."""
    return sum(file.stat().st_size for file in path.glob("segments/*/mutable_id_tracker.versions")) // 8


def warm(path: Path) -> None:
    """Asks the system to read a small shard's payloads ahead.

    Edge evicts them from the page cache when it optimizes or closes, and then reads them back one page at a time.
    """
    if not hasattr(os, "posix_fadvise"):
        return
    sizes = {page: page.stat().st_blocks * 512 for page in path.glob("segments/*/payload_storage/page_*.dat")}
    if sum(sizes.values()) > _MAX_WARMED_BYTES:
        return
    for page, size in sizes.items():
        with page.open("rb") as file:
            for offset in range(0, size, _READAHEAD_BYTES):
                os.posix_fadvise(file.fileno(), offset, _READAHEAD_BYTES, os.POSIX_FADV_WILLNEED)
