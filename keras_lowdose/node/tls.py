"""TLS 1.2 or later, towards the scanners and towards the PACS, from PEM files."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from ..core.errors import InputError, first_line
from ..core.types import StrPath

C = TypeVar("C", bound=ssl.SSLContext)


def listening_context(
    cert: StrPath | None, key: StrPath | None, ca: StrPath | None
) -> ssl.SSLContext | None:
    """With `ca`, a caller must show a certificate that it has signed."""
    if not cert:
        if key or ca:
            raise InputError("`tls_key=` and `tls_ca=` need the node's certificate, `tls_cert=`.")
        return None
    return _loaded(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), cert, key, ca)


class _TellingSocket(ssl.SSLSocket):
    """TLS 1.3 turns our certificate down only after the handshake, so at the first read."""

    def do_handshake(self, block: bool = False) -> None:
        with self._telling():
            super().do_handshake(block)

    def read(self, *arguments: Any, **options: Any) -> Any:
        with self._telling():
            return super().read(*arguments, **options)

    @contextmanager
    def _telling(self) -> Iterator[None]:
        try:
            yield
        except ssl.SSLError as error:
            cast(ForwardingContext, self.context).failure = why_tls_failed(error)
            raise


class ForwardingContext(ssl.SSLContext):
    """Keeps the reason of its latest failure, which pynetdicom does not pass on."""

    sslsocket_class = _TellingSocket
    failure = ""


def why_tls_failed(error: ssl.SSLError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not accepted: {error.verify_message.rstrip('.')}"
    return str(error.reason or error.strerror).lower().replace("_", " ")


def forwarding_context(
    cert: StrPath | None, key: StrPath | None, ca: StrPath | None
) -> ForwardingContext | None:
    """The PACS must show a certificate from `ca` that names its host."""
    if key and not cert:
        raise InputError("`forward_key=` needs its certificate, `forward_cert=`.")
    if not ca:
        if cert:
            raise InputError("`forward_cert=` needs `forward_ca=`, by which the PACS is checked.")
        return None
    return _loaded(ForwardingContext(ssl.PROTOCOL_TLS_CLIENT), cert, key, ca)


def _loaded(context: C, cert: StrPath | None, key: StrPath | None, ca: StrPath | None) -> C:
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    if cert:
        with _explained(f"{cert} with {key or 'no key file'} is no PEM certificate with its key"):
            # Without a password, OpenSSL would ask the terminal for that of a locked key.
            context.load_cert_chain(cert, key, password="")
    if ca:
        context.verify_mode = ssl.CERT_REQUIRED
        # Hospitals hand out the authority that signs, which is seldom a root.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        with _explained(f"{ca} holds no PEM certificate"):
            context.load_verify_locations(ca)
    return context


@contextmanager
def _explained(fault: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{fault} ({first_line(error)}). Check the path, and that no key has a password."
        ) from error
