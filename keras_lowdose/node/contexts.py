"""Which of a caller's presentation contexts the node accepts."""

from collections import defaultdict

from pydicom.uid import UID, ImplicitVRLittleEndian
from pynetdicom import build_context
from pynetdicom.events import Event
from pynetdicom.pdu_primitives import SOPClassCommonExtendedNegotiation
from pynetdicom.presentation import PresentationContext
from pynetdicom.service_class import StorageServiceClass

from ..scans.formats.dicom.pixels import TRANSFER_SYNTAXES
from .sorting import CT_CLASSES

VERIFICATION = UID("1.2.840.10008.1.1")


def supported_contexts(proposed: list[PresentationContext]) -> list[PresentationContext]:
    """CT in what we can read; anything else that can be stored in any syntax, as it is dropped."""
    offers: dict[UID, list[UID]] = defaultdict(list)
    for context in proposed:
        sop_class = context.abstract_syntax
        if sop_class and (sop_class == VERIFICATION or _is_storage(sop_class)):
            offers[sop_class] += context.transfer_syntax
    supported = []
    for sop_class, syntaxes in offers.items():
        if sop_class in CT_CLASSES:
            readable = (syntax for syntax in syntaxes if syntax in TRANSFER_SYNTAXES)
            syntaxes = sorted(readable, key=_loss) or [ImplicitVRLittleEndian]
        supported.append(build_context(sop_class, list(syntaxes)))
    return supported


def as_storage(event: Event) -> dict[UID, SOPClassCommonExtendedNegotiation]:
    """For EVT_SOP_COMMON: pynetdicom aborts at a private or retired class unless told its kind."""
    kinds = {}
    for context in event.assoc.acceptor.supported_contexts:
        if context.abstract_syntax and context.abstract_syntax != VERIFICATION:
            kind = kinds[context.abstract_syntax] = SOPClassCommonExtendedNegotiation()
            kind.sop_class_uid = context.abstract_syntax
            kind.service_class_uid = UID(StorageServiceClass.uid)
    return kinds


def _is_storage(sop_class: UID) -> bool:
    is_unknown = not sop_class.keyword
    return is_unknown or ("Storage" in sop_class.keyword and "Commitment" not in sop_class.keyword)


def _loss(syntax: UID) -> tuple[bool, bool]:
    """Given the choice, never make a sender lose pixels, nor the types of its private tags."""
    is_lossless = "Lossless" in syntax.keyword and "NearLossless" not in syntax.keyword
    return syntax.is_compressed and not is_lossless, syntax == ImplicitVRLittleEndian
