"""One job's share of a cohort."""

import re
from dataclasses import dataclass

from ..core.errors import InputError


@dataclass(frozen=True)
class Shard:
    """The `number`-th of `count`, from 1. A run that has the whole cohort is the only one."""

    number: int = 1
    count: int = 1

    @classmethod
    def parse(cls, text: str | None) -> "Shard":
        if text is None:
            return cls()
        match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", str(text))
        if not (match and 1 <= int(match[1]) <= int(match[2])):
            raise InputError(
                f"`shard=` is K/N, the K-th of N shares, where K counts from 1; got {text!r}."
            )
        return cls(int(match[1]), int(match[2]))

    def takes(self, turn: int) -> bool:
        return turn % self.count == self.number - 1
