"""Two trees of scans, matched a few files at a time, so that their size does not matter."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..core.errors import InputError, NothingToDoError
from ..core.progress import Progress, tracked
from ..runs.manifest import MANIFEST_FILE
from ..runs.members import Member
from ..runs.sources import Source
from ..runs.walk import take_inventory
from ..scans.bids import source_name
from ..scans.discover import as_volumes
from ..scans.formats.names import volume_stem
from .match import NO_COUNTERPART, Comparison, match, unmatched
from .stacks import Stack, stacks_of


@dataclass
class Trees:
    before: Path
    after: Path
    variable: str | None = None
    skipped: list[tuple[str, str]] = field(default_factory=list)
    """It grows while `comparisons` are drawn."""

    def __post_init__(self) -> None:
        self._sources, self._results = (self._members(root) for root in (self.before, self.after))

    def is_cohort(self, most_series: int) -> bool:
        """As `denoise` has it: what it wrote as one, or a folder that holds more than DICOM."""
        has_files = any(member.kind in ("volume", "zip") for member in self._sources)
        has_manifest = (self.after / MANIFEST_FILE).exists()
        count = len(self._results)
        return count > 1 and (has_manifest or has_files or count > most_series)

    def comparisons(self, progress: Progress) -> Iterator[Comparison]:
        """First the results that lie at their scan's path, then all that are left, together."""
        places: dict[str, tuple[list[Member], list[Member]]] = defaultdict(lambda: ([], []))
        for side, members in enumerate((self._sources, self._results)):
            for member in members:
                places[source_name(volume_stem(str(member.source)))][side].append(member)
        befores_left: list[Stack] = []
        afters_left: list[Stack] = []
        for sources, results in tracked(places.values(), len(places), "Checking scans", progress):
            befores, afters = self._open(sources, self.before), self._open(results, self.after)
            found = self._match(befores, afters)
            befores_left += unmatched(befores, found)
            afters_left += unmatched(afters, found)
            yield from found
        found = self._match(befores_left, afters_left)
        yield from tracked(found, len(found), "Checking renamed scans", progress)
        for stack in unmatched([*befores_left, *afters_left], found):
            self.skipped.append((stack.name, NO_COUNTERPART))

    def _match(self, befores: list[Stack], afters: list[Stack]) -> list[Comparison]:
        try:
            return match(befores, afters)
        except InputError as fault:  # pixels were needed to decide, and a file is damaged
            self.skipped.append((str(self.after), str(fault)))
            return []

    def _members(self, root: Path) -> list[Member]:
        inventory = take_inventory(root, None, "denoised")
        faults = ((name, str(fault)) for name, fault in inventory.unreadable.items())
        self.skipped += [(str(root / name), why) for name, why in (*inventory.skipped, *faults)]
        return [member for item in inventory.items for member in item]

    def _open(self, members: list[Member], root: Path) -> list[Stack]:
        stacks = []
        for member in members:
            try:
                found = as_volumes(Source.of(member, root).open(None, self.variable))
                stacks += [stack for series in found.series for stack in stacks_of(series)]
                self.skipped += found.skipped
            except InputError as fault:
                why = fault.reason if isinstance(fault, NothingToDoError) else str(fault)
                self.skipped.append((str(root / member.source), why))
        return stacks
