"""Connections with the limits that pynetdicom leaves out.

On its own it shakes hands for TLS in the thread that accepts, waits for ever in the middle of a
PDU, believes any length that a PDU states, and counts a port check as an association.
"""

import errno
import socket
import ssl
import threading
from contextlib import suppress
from socketserver import BaseServer
from typing import Any

from pynetdicom import AE
from pynetdicom.events import Event
from pynetdicom.transport import ThreadedAssociationServer

from ..scans.formats.dicom.derive import IMPLEMENTATION_UID
from . import limits
from .log import Notices
from .tls import why_tls_failed

_QUICK_ACK = getattr(socket, "TCP_QUICKACK", None)


def application_entity(ae_title: str) -> AE:
    entity = AE(ae_title)
    entity.implementation_class_uid = IMPLEMENTATION_UID
    entity.implementation_version_name = "KERAS_LOWDOSE"
    entity.maximum_pdu_size = limits.MAX_PDU_BYTES
    entity.connection_timeout = limits.CONNECT_SECONDS
    entity.acse_timeout = entity.dimse_timeout = entity.network_timeout = limits.IDLE_SECONDS
    return entity


def bound_connection(event: Event) -> None:
    """For EVT_CONN_OPEN, in either direction."""
    wrapper: Any = event.assoc.dul.socket
    connection = wrapper.socket
    connection.settimeout(limits.IDLE_SECONDS)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    wrapper.recv = lambda count: _receive(connection, count)


def hang_up(connection: socket.socket | None) -> None:
    """End a connection from another thread, which wakes whoever waits on it."""
    if connection:
        with suppress(OSError):
            socket.socket.shutdown(connection, socket.SHUT_RDWR)


def _receive(connection: socket.socket, count: int) -> bytearray:
    if count > limits.MAX_PDU_BYTES:
        raise OSError(errno.EMSGSIZE, "The PDU is longer than was agreed")
    received = bytearray()
    while len(received) < count:
        if _QUICK_ACK:  # Nagle's algorithm holds a message's end back until our delayed ACK
            connection.setsockopt(socket.IPPROTO_TCP, _QUICK_ACK, True)
        if not (chunk := connection.recv(count - len(received))):
            break
        received += chunk
    return received


class Server(ThreadedAssociationServer):
    daemon_threads = True
    request_queue_size = limits.MAX_CONNECTIONS

    def __init__(self, *arguments: Any, notices: Notices, **options: Any) -> None:
        self._notices = notices
        self._greeting: set[socket.socket] = set()
        self._is_closed = threading.Event()
        super().__init__(*arguments, **options)

    def get_request(self) -> tuple[socket.socket, Any]:
        assert self.socket
        connection, address = self.socket.accept()
        connection.settimeout(limits.IDLE_SECONDS)
        if self.ssl_context:
            connection = self.ssl_context.wrap_socket(
                connection, server_side=True, do_handshake_on_connect=False
            )
        return connection, address

    def verify_request(self, request: Any, client_address: Any) -> bool:
        has_room = len(self._greeting) + len(self.active_associations) < limits.MAX_CONNECTIONS
        if has_room:
            self._greeting.add(request)
        return has_room

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            if self._has_spoken(request, client_address[0]) and not self._is_closed.is_set():
                self.finish_request(request, client_address)
            else:
                self.shutdown_request(request)
        except OSError:
            self.shutdown_request(request)
        finally:
            self._greeting.discard(request)

    def shutdown(self) -> None:
        """Stop `serve_forever` and drop every caller; what was not answered is sent again."""
        self._is_closed.set()
        BaseServer.shutdown(self)  # pynetdicom's own is only for servers that it has started
        self.server_close()
        for connection in list(self._greeting):
            hang_up(connection)
        for association in self.active_associations:
            hang_up(association.dul.socket.socket if association.dul.socket else None)
            if association.is_established:
                association.join(limits.IDLE_SECONDS)

    def _has_spoken(self, connection: Any, host: str) -> bool:
        if not self.ssl_context:
            return bool(connection.recv(1, socket.MSG_PEEK))
        try:
            connection.do_handshake()
        except OSError as error:
            if isinstance(error, ssl.SSLError) and error.reason:
                self._notices.once(f"Refused {host}: TLS failed ({why_tls_failed(error)}).")
            return False
        return True
