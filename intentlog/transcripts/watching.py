"""Find the files that have changed, for `import --watch`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from intentlog.transcripts.sources import files_in


class ChangedFiles:
    """It compares sizes and times, which also works on mounts that send no notifications."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._seen: dict[Path, tuple[int, int]] = {}

    def since_last(self) -> list[Path]:
        now = {}
        for path in files_in(self._paths):
            with suppress(OSError):  # It has just been deleted.
                stat = path.stat()
                now[path] = stat.st_size, stat.st_mtime_ns
        changed = [path for path, version in now.items() if self._seen.get(path) != version]
        self._seen = now
        return changed

    def forget(self, paths: Sequence[Path]) -> None:
        """Have these counted as changed next time."""
        for path in paths:
            self._seen.pop(path, None)
