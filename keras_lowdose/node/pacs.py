"""One association with the PACS, and what its answers mean."""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import build_context, evt
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.events import Event
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS, code_to_category

from ..scans.formats.dicom.derive import IMPLEMENTATION_UID
from . import limits
from .addresses import Peer
from .tls import ForwardingContext
from .transport import application_entity, bound_connection, hang_up

_ALREADY_STORED = 0x0111
_INVALID_INSTANCE, _CLASS_NOT_SUPPORTED = 0x0117, 0x0122  # PS3.7 C.5


class Unreachable(Exception):
    """No series can be sent for now."""


class Interrupted(Exception):
    """This image did not get through, for a reason that may pass."""


class Refused(Exception):
    """The PACS finds fault with this image, or with its class."""


class AnswersOnly(DIMSEServiceProvider):
    """Keeps every message for the thread that waits for an answer.

    pynetdicom's own thread polls the same queue for requests. Where it is slow to pause it throws
    an answer away, and the sender then waits out its timeout.
    """

    def get_msg(self, block: bool = False) -> Any:
        return super().get_msg(block) if block else (None, None)


class Pacs:
    def __init__(self, address: Peer, own_title: str, tls: ForwardingContext | None) -> None:
        self.address = address
        self._tls = tls
        self._entity = application_entity(own_title)
        self._entity.network_timeout = None  # the PACS is silent while it takes a large object
        self._connection: socket.socket | None = None

    @contextmanager
    def storing(self, sop_classes: set[UID]) -> Iterator[Callable[[Path], None]]:
        """Give a function that returns once the PACS has a file."""
        association = self._associate(sop_classes)
        try:
            yield lambda path: _store(association, path)
        finally:
            association.release()
            if self._connection:
                self._connection.close()

    def hang_up(self) -> None:
        hang_up(self._connection)

    def _associate(self, sop_classes: set[UID]) -> Association:
        # A context each, or the PACS could pick implicit VR and lose the types of private tags.
        syntaxes = (ExplicitVRLittleEndian, ImplicitVRLittleEndian)
        self._connection = None
        if self._tls:
            self._tls.failure = ""
        try:
            association = self._entity.associate(
                self.address.host,
                self.address.port,
                [build_context(one, syntax) for one in sorted(sop_classes) for syntax in syntaxes],
                ae_title=self.address.ae_title,
                max_pdu=limits.MAX_PDU_BYTES,
                tls_args=(self._tls, self.address.host) if self._tls else None,
                evt_handlers=[(evt.EVT_CONN_OPEN, self._connected)],
            )
        except (OSError, UnicodeError) as error:
            raise Unreachable("its host name is not known") from error
        if association.is_established:
            if association.acceptor.implementation_class_uid == IMPLEMENTATION_UID:
                association.release()
                raise Unreachable("it is a node like this one, which would drop the results")
            return association
        if association.rejected_contexts:
            raise Refused(f"it does not take {', '.join(one.name for one in sop_classes)}")
        if association.is_rejected and (answer := association.acceptor.primitive):
            raise Unreachable(f"it rejects the association: {answer.reason_str}")
        if self._tls and self._tls.failure:
            raise Unreachable(f"TLS failed ({self._tls.failure})")
        raise Unreachable("it does not answer")

    def _connected(self, event: Event) -> None:
        event.assoc.dimse = AnswersOnly(event.assoc)
        bound_connection(event)
        assert event.assoc.dul.socket
        self._connection = event.assoc.dul.socket.socket


def _store(association: Association, path: Path) -> None:
    transfer_seconds = path.stat().st_size / limits.SLOWEST_BYTES_A_SECOND
    association.dimse_timeout = limits.IDLE_SECONDS + transfer_seconds
    try:
        status = association.send_c_store(path).get("Status")
    except RuntimeError:  # the association has ended
        status = None
    if status is None:
        raise Interrupted("it broke off or did not answer")
    if status == _ALREADY_STORED or code_to_category(status) in ("Success", "Warning"):
        return
    _, meaning = STORAGE_SERVICE_CLASS_STATUS.get(status, ("", "Failure"))
    blames_data = status >> 8 == 0xA9 or status >> 12 == 0xC
    is_refusal = blames_data or status in (_INVALID_INSTANCE, _CLASS_NOT_SUPPORTED)
    raise (Refused if is_refusal else Interrupted)(f"it answers {status:04X}, {meaning}")
