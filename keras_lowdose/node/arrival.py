"""An object on its way in. pynetdicom would collect it in memory, whatever its size."""

import errno
import weakref
from io import BytesIO
from tempfile import SpooledTemporaryFile
from typing import Any

from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.dimse_messages import DIMSEMessage
from pynetdicom.dsutils import create_file_meta, encode_file_meta
from pynetdicom.pdu_primitives import P_DATA

from . import limits
from .spool import Spool

_IN_MEMORY_BYTES = 4 * 2**20
_MAX_COMMAND_BYTES = 2**16
_MAX_UNANSWERED = 8
"""We agree to one operation at a time (PS3.7 D.3.3.3), and let a hasty sender off a few more."""


class Arrival(BytesIO):
    """Takes a data set's fragments and builds a DICOM file, on the spool's disk once it is large.

    Past a limit it only counts, so that the sender gets a status and keeps its association.
    pynetdicom insists on a BytesIO; that part stays empty.
    """

    def __init__(self, message: DIMSEMessage, association: Association, spool: Spool) -> None:
        folder = str(spool.scratch)
        self.file = SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=folder)  # noqa: SIM115
        self.size = 0
        self.refusal: OSError | None = None
        self._message, self._association, self._spool = weakref.proxy(message), association, spool

    def write(self, fragment: Any) -> int:
        is_first, self.size = not self.size, self.size + len(fragment)
        try:
            if not self.refusal:
                self._check_size()
                self.file.write(self._file_start() + fragment if is_first else fragment)
        except OSError as error:
            self.refusal = error
        return len(fragment)

    def close(self) -> None:
        self.file.close()
        super().close()

    def _check_size(self) -> None:
        if self.size > limits.MAX_OBJECT_BYTES:
            limit = f"{limits.MAX_OBJECT_BYTES:,}"
            raise OSError(errno.EFBIG, f"The object is larger than {limit} bytes")
        if self.size > max(self._spool.max_bytes, _IN_MEMORY_BYTES):
            raise OSError(errno.EFBIG, "The object is larger than the spool")

    def _file_start(self) -> bytes:
        command = self._message.command_set
        contexts = {one.context_id: one for one in self._association.accepted_contexts}
        context = contexts.get(self._message.context_id)
        if not (context and command.get("AffectedSOPClassUID")):
            return b""  # pynetdicom turns such a message down by itself
        meta = create_file_meta(
            sop_class_uid=command.AffectedSOPClassUID,
            sop_instance_uid=command.get("AffectedSOPInstanceUID") or "0",  # type: ignore[arg-type]
            transfer_syntax=context.transfer_syntax[0],
        )
        meta.SendingApplicationEntityTitle = self._association.requestor.ae_title
        return bytes(128) + b"DICM" + encode_file_meta(meta)


class ArrivalProvider(DIMSEServiceProvider):
    """Gives every message an `Arrival` for its data set."""

    def __init__(self, association: Association, spool: Spool) -> None:
        super().__init__(association)
        self._spool = spool

    def receive_primitive(self, primitive: P_DATA) -> None:
        if self.message is None:
            self.message = DIMSEMessage()
            self.message.data_set = Arrival(self.message, self.assoc, self._spool)
        is_endless = self.message.encoded_command_set.tell() > _MAX_COMMAND_BYTES
        try:
            if not (is_endless or self.msg_queue.qsize() > _MAX_UNANSWERED):
                return super().receive_primitive(primitive)
        except Exception:  # a garbled command, which would end the thread with a traceback
            self.message = None
        return self.dul.event_queue.put("Evt19")  # "invalid PDU", which aborts (PS3.8 9.2)
