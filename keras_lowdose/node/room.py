"""The room that an image takes in the spool, which includes that of its result.

A compressed image can grow a hundredfold. Its name holds the size to come, so that the
reservation outlasts the process.
"""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

_NAME = re.compile(r"[0-9a-f]{24}-(\d+)\.dcm")
_COPIES_ON_DISK = 2
"""A result's pixels collect in a file of their own before they are written behind its header."""


def image_name(digest: str, result_bytes: int) -> str:
    return f"{digest[:24]}-{result_bytes}.dcm"


class Room:
    """Its totals are never too low, and are counted anew only where they would refuse an image."""

    def __init__(self, areas: list[Path], max_bytes: float) -> None:
        self._areas, self._max_bytes = areas, max_bytes
        self._taken_bytes = self._reserved_bytes = 0

    def reserve(self, image_bytes: int, result_bytes: int) -> bool:
        """For an image that is on the disk already, but in none of the areas."""
        if not self._fits(image_bytes, result_bytes):
            self.count()
            if not self._fits(image_bytes, result_bytes):
                return False
        self._add(image_bytes, result_bytes)
        return True

    def count(self) -> None:
        self._taken_bytes = self._reserved_bytes = 0
        for area in self._areas:
            for parent, _, names in os.walk(area):
                for name in names:
                    match = _NAME.fullmatch(name)
                    with suppress(FileNotFoundError):  # delivered meanwhile
                        self._add(Path(parent, name).stat().st_size, int(match[1]) if match else 0)

    def _add(self, file_bytes: int, result_bytes: int) -> None:
        self._taken_bytes += max(file_bytes, result_bytes)
        self._reserved_bytes += result_bytes

    def _fits(self, image_bytes: int, result_bytes: int) -> bool:
        is_in_limit = self._taken_bytes + max(image_bytes, result_bytes) <= self._max_bytes
        needed_bytes = _COPIES_ON_DISK * (self._reserved_bytes + result_bytes)
        return is_in_limit and needed_bytes <= shutil.disk_usage(self._areas[0]).free
