"""The side that scanners call: C-ECHO, and C-STORE into the spool."""

import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import cast

from pydicom.dataset import Dataset
from pynetdicom import build_context, evt
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.events import Event

from ..core.errors import InputError
from . import limits
from .addresses import Peer
from .arrival import Arrival, ArrivalProvider
from .contexts import VERIFICATION, as_storage, supported_contexts
from .log import Notices, Skipped
from .sorting import identify
from .spool import Spool
from .transport import Server, application_entity, bound_connection

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000  # PS3.4 B.2.3


class Receiver:
    """Holds its port from the start, and takes callers while `listening`."""

    def __init__(
        self, spool: Spool, own: Peer, callers: list[str], tls: ssl.SSLContext | None
    ) -> None:
        self.skipped = Skipped()
        self._spool, self._notices = spool, Notices()
        entity = application_entity(own.ae_title)
        entity.require_called_aet = True
        entity.require_calling_aet = callers
        entity.maximum_associations = limits.MAX_ASSOCIATIONS
        try:
            self._server = entity.make_server(
                (own.host, own.port),
                contexts=[build_context(VERIFICATION)],
                ssl_context=tls,
                server_class=Server,
                notices=self._notices,
                evt_handlers=[
                    (evt.EVT_CONN_OPEN, self._connected),
                    (evt.EVT_REQUESTED, self._requested),
                    (evt.EVT_SOP_COMMON, as_storage),
                    (evt.EVT_REJECTED, self._rejected),
                    (evt.EVT_C_STORE, self._store),
                ],
            )
        except OSError as error:
            raise InputError(
                f"Cannot listen on port {own.port} of {own.host} ({error.strerror}). "
                "Choose another `port=` or `bind=`."
            ) from error
        self.address = Peer(own.ae_title, own.host, self._server.server_address[1])

    def close(self) -> None:
        self._server.server_close()

    @contextmanager
    def listening(self) -> Iterator[None]:
        listen = partial(self._server.serve_forever, limits.LOOK_SECONDS)
        threading.Thread(target=listen, name="listener", daemon=True).start()
        try:
            yield
        finally:
            self._server.shutdown()

    def _connected(self, event: Event) -> None:
        event.assoc.dimse = ArrivalProvider(event.assoc, self._spool)
        bound_connection(event)

    def _requested(self, event: Event) -> None:
        proposed = event.assoc.requestor.requested_contexts
        event.assoc.acceptor.supported_contexts = supported_contexts(proposed)

    def _rejected(self, event: Event) -> None:
        caller, answer = event.assoc.requestor, event.assoc.acceptor.primitive
        reason = answer.reason_str if answer else "no reason"
        self._notices.once(f"Refused {caller.ae_title} at {caller.address}: {reason}.")

    def _store(self, event: Event) -> int | Dataset:
        arrival = cast(Arrival, cast(C_STORE, event.request).DataSet)
        try:
            with arrival:
                self._take(arrival, event)
        except OSError as error:
            return self._failure(event, OUT_OF_RESOURCES, error.strerror or "The spool failed")
        except InputError:
            return self._failure(event, CANNOT_UNDERSTAND, "The header cannot be read")
        return SUCCESS

    def _take(self, arrival: Arrival, event: Event) -> None:
        if arrival.refusal:
            raise arrival.refusal
        context, caller = event.context, event.assoc.requestor.ae_title
        found = identify(arrival.file, context.abstract_syntax, context.transfer_syntax, caller)
        if found.skip_reason:
            self.skipped.add(found.series_key, found.label, found.skip_reason)
        else:
            self._spool.keep(found.series_key, arrival.file, found.result_bytes)

    def _failure(self, event: Event, code: int, comment: str) -> Dataset:
        caller = event.assoc.requestor.ae_title
        self._notices.once(f"Refused an object from {caller} with status {code:04X}: {comment}.")
        status = Dataset()
        status.Status = code
        status.ErrorComment = comment[:64].encode("ascii", "replace").decode()
        return status
