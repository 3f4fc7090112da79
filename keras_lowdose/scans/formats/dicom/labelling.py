"""A frame's `Label`, from the standard's attributes and from those that vendors use instead."""

from dataclasses import replace

from ...labels import Label
from .diffusion import read_weighting
from .maps import ct_map, mr_map
from .tags import FrameTags, Private, number, text_values

_PARTS = {"M": "magnitude", "MAGNITUDE": "magnitude", "P": "phase", "PHASE": "phase"}
_PARTS |= {"R": "real", "REAL": "real", "I": "imaginary", "IMAGINARY": "imaginary"}
_GE_PARTS = {1: "phase", 2: "real", 3: "imaginary"}

_GE_PART = Private("GEMS_PARM_01", 0x0043, 0x2F, "SS")
_PHILIPS_PHASE_NUMBER = Private("Philips Imaging DD 001", 0x2001, 0x08, "IS")
_PHILIPS_SPIN_LABEL = Private("Philips MR Imaging DD 005", 0x2005, 0x29, "CS")
_SIEMENS_COIL = Private("SIEMENS MR HEADER", 0x0051, 0x0F, "LO")


def read_label(tags: FrameTags, modality: str) -> Label:
    frame_type = tags.hint(f"{modality}ImageFrameTypeSequence", "FrameType")
    cardiac = "CardiacSynchronizationSequence"
    label = Label(
        image_type=tuple(text_values(frame_type or tags.dataset.get("ImageType"))),
        trigger_ms=number(
            tags.hint(cardiac, "NominalCardiacTriggerDelayTime"), tags.hint(cardiac, "TriggerTime")
        ),
        cardiac_phase=number(
            tags.hint(cardiac, "NominalPercentageOfCardiacPhase"),
            tags.private(_PHILIPS_PHASE_NUMBER),
        ),
        temporal_position=number(
            tags.hint("FrameContentSequence", "TemporalPositionIndex"),
            tags.hint("FrameContentSequence", "TemporalPositionIdentifier"),
        ),
        acquisition=number(
            tags.hint("FrameContentSequence", "FrameAcquisitionNumber"),
            tags.hint("FrameContentSequence", "AcquisitionNumber"),
        ),
    )
    return _with_mr_settings(label, tags) if modality == "MR" else _with_ct_settings(label, tags)


def acquired_at(tags: FrameTags) -> str:
    """The frame's date and time, as text that sorts by time."""

    def text(keyword: str) -> str:
        return str(tags.hint("FrameContentSequence", keyword) or "")

    whole = text("FrameAcquisitionDateTime") or text("AcquisitionDateTime")
    return whole or text("AcquisitionDate") + text("AcquisitionTime")


def _with_ct_settings(label: Label, tags: FrameTags) -> Label:
    spectral = tags.items("MultienergyCTCharacteristicsSequence")
    energy = spectral[0].get("MonoenergeticEnergyEquivalent") if spectral else None
    return replace(
        label,
        map_of=ct_map(tags, label.image_type),
        energy_kv=number(energy, tags.hint("CTXRayDetailsSequence", "KVP")),
        kernel=" ".join(text_values(tags.hint("CTReconstructionSequence", "ConvolutionKernel"))),
    )


def _with_mr_settings(label: Label, tags: FrameTags) -> Label:
    timing, echo = "MRTimingAndRelatedParametersSequence", "MREchoSequence"
    part = _part(tags, label.image_type)
    weighting = read_weighting(tags)
    spin_label = tags.hint("MRArterialSpinLabelingSequence", "ASLContext")
    return replace(
        label,
        part=part,
        map_of="" if part == "phase" else mr_map(tags, label.image_type),
        echo_ms=number(tags.hint(echo, "EffectiveEchoTime"), tags.hint(echo, "EchoTime")),
        echo_number=number(tags.hint(echo, "EchoNumbers")),
        b_value=weighting.b_value,
        direction=weighting.direction,
        gradient=weighting.gradient,
        spin_label=str(spin_label or tags.private(_PHILIPS_SPIN_LABEL) or ""),
        inversion_ms=number(
            tags.hint("MRModifierSequence", "InversionTimes"),
            tags.hint("MRModifierSequence", "InversionTime"),
        ),
        flip_deg=number(tags.hint(timing, "FlipAngle")),
        repetition_ms=number(tags.hint(timing, "RepetitionTime")),
        coil=str(tags.private(_SIEMENS_COIL) or ""),
    )


def _part(tags: FrameTags, image_type: tuple[str, ...]) -> str:
    stated = text_values(tags.hint("MRImageFrameTypeSequence", "ComplexImageComponent"))
    for word in [*stated, *image_type[2:]]:
        if word in _PARTS:
            return _PARTS[word]
    return _GE_PARTS.get(int(number(tags.private(_GE_PART))), "magnitude")
