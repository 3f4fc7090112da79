"""What BIDS 1.10 says of names, of inherited metadata and of derivative datasets."""

import json
import re
from dataclasses import dataclass
from pathlib import Path, PurePath

from .. import __version__

DESCRIPTION_FILE = "dataset_description.json"
_SET_APART = {"code", "derivatives", "sourcedata", "stimuli"}
_NAME = re.compile(r"((?:[a-z]+-[a-zA-Z0-9+]+_)*)([a-zA-Z0-9]+)(\..*)?")
_OUR_DESCRIPTION = re.compile(r"_desc-(?:denoised|simulated|Denoised|Simulated)+(?=_)")
_OUR_ADDITION = re.compile(r"(_desc-[a-zA-Z0-9+]+?)(?:Denoised|Simulated)+(?=_)")

_MR_IMAGE = re.compile(
    "T1w|T2w|PDw|T2starw|FLAIR|inplaneT[12]|PDT2|angio|T2star|FLASH|PD|UNIT1|MEGRE|MESE|VFA|IRT1"
    "|MP2RAGE|MPM|MTS|MTR|bold|cbv|sbref|dwi|magnitude[12]?|epi|m0scan|asl"
    "|TB1(DAM|EPI|AFI|TFL|RFM|SRGE)|RB1COR"
)
_MR_MAP = re.compile(r"\w+map|MTsat|T1rho|ADC|expADC|FA|trace")
_MR_OTHER = re.compile("phasediff|phase[12]?|fieldmap|colFA|noRF")
"""Phase on its own, colours, and noise with no signal."""


@dataclass(frozen=True)
class Name:
    """`sub-01_part-mag_T2w.nii` has two entities, the suffix T2w and the extension .nii."""

    entities: dict[str, str]
    suffix: str
    extension: str

    @classmethod
    def parse(cls, name: str) -> "Name | None":
        if not (match := _NAME.fullmatch(name)):
            return None
        return cls(dict(re.findall("([a-z]+)-([^_]+)_", match[1])), match[2], match[3] or "")

    def __str__(self) -> str:
        pairs = "".join(f"{key}-{value}_" for key, value in self.entities.items())
        return f"{pairs}{self.suffix}{self.extension}"

    @property
    def is_mr(self) -> bool:
        return any(kind.fullmatch(self.suffix) for kind in (_MR_IMAGE, _MR_MAP, _MR_OTHER))


def dataset_of(path: Path) -> Path | None:
    """The top of the dataset that a file lies in, which is the folder above its subject's."""
    tops = (folder.parent for folder in path.absolute().parents if folder.name.startswith("sub-"))
    return next((top for top in tops if (top / DESCRIPTION_FILE).exists()), None)


def name_of(path: Path) -> Name | None:
    """A BIDS name has a subject, and either a suffix that BIDS has for MR or a dataset."""
    name = Name.parse(path.name)
    is_bids = name and "sub" in name.entities and (name.is_mr or dataset_of(path))
    return name if is_bids else None


def reason_to_skip(name: Name, modality: str) -> str | None:
    if _MR_OTHER.fullmatch(name.suffix):
        return f"BIDS {name.suffix}: nothing to denoise"
    if name.suffix == "pet":
        return "PET image"
    return None if modality == "MR" or not name.is_mr else "MR image: use `denoise_mri_files()`"


def derived_name(name: Name, label: str) -> str:
    """A derivative may not have a raw file's name, so it gains `desc`, the last entity."""
    entities = dict(name.entities)
    earlier = entities.pop("desc", "")
    entities["desc"] = earlier + label.capitalize() if earlier else label
    return str(Name(entities, name.suffix, name.extension))


def source_name(name: str) -> str:
    """A result's name without what `derived_name` added to it, with or without its extension."""
    return _OUR_ADDITION.sub(r"\1", _OUR_DESCRIPTION.sub("", name))


def is_set_apart(root: Path, relative: PurePath) -> bool:
    """Whether a path lies in a folder of a dataset that holds none of its scans."""
    return any(
        folder.name in _SET_APART and (root / folder.parent / DESCRIPTION_FILE).exists()
        for folder in (relative, *relative.parents)
    )


def inherited(path: Path, name: Name, suffix: str, extension: str) -> list[Path]:
    """The metadata files that apply to a scan, the most general first."""
    top, folder = dataset_of(path), path.absolute().parent
    levels = [folder, *(above for above in folder.parents if top and above.is_relative_to(top))]
    applicable = []
    for level in reversed(levels):
        names = {file: Name.parse(file.name) for file in level.glob(f"*{suffix}{extension}")}
        fitting = {
            file: len(other.entities)
            for file, other in names.items()
            if other and other.suffix == suffix and other.entities.items() <= name.entities.items()
        }
        applicable += sorted(fitting, key=lambda file: (fitting[file], file))
    return applicable


def description(label: str) -> str:
    """The text of a derivative dataset's dataset_description.json."""
    fields = {
        "Name": f"Scans {label} by keras-lowdose",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "keras-lowdose", "Version": __version__}],
    }
    return json.dumps(fields, indent=2) + "\n"
