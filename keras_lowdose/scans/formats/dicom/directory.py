"""A DICOMDIR, the index of a disc or an export, which stands for the files that it lists."""

from functools import cache
from pathlib import Path

import pydicom
from pydicom.dataelem import RawDataElement

from ....core import limits
from ....core.errors import InputError, first_line
from .tags import text_values


def is_dicomdir(path: Path) -> bool:
    return path.stem.upper() == "DICOMDIR" and path.is_file()


def listed_files(dicomdir: Path) -> list[Path]:
    """Names are matched in any case, as discs are mounted, and never lead out of its folder."""

    @cache
    def entries(folder: Path) -> dict[str, Path]:
        return {path.name.upper(): path for path in folder.iterdir()} if folder.is_dir() else {}

    files = []
    for names in _file_ids(dicomdir):
        path = dicomdir.parent
        for name in names:
            if name.upper() not in entries(path):
                raise InputError(
                    f"{dicomdir} lists {'/'.join(names)[:200]!r}, which is missing. Copy the whole "
                    "export, or name its folder to take what is there."
                )
            path = entries(path)[name.upper()]
        files.append(path)
    return list(dict.fromkeys(filter(Path.is_file, files)))


def _file_ids(dicomdir: Path) -> list[list[str]]:
    try:
        index = pydicom.dcmread(dicomdir)
        element = index.get_item("DirectoryRecordSequence")
        if isinstance(element, RawDataElement) and len(element.value or b"") < element.length:
            raise EOFError("it ends inside its records")
        records = [one for one in index.DirectoryRecordSequence if one.get("RecordInUseFlag") != 0]
        ids = [text_values(record.get("ReferencedFileID")) for record in records]
    except Exception as error:  # pydicom raises many kinds on a damaged header
        raise InputError(
            f"{dicomdir} is damaged or cut short ({first_line(error)}). Name its folder instead."
        ) from error
    limits.check_count(str(dicomdir), "records", len(ids), limits.MAX_FILES)
    return [[name.strip() for name in names] for names in ids if names]
