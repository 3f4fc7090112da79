"""AE titles, ports and hosts as users type them."""

import ipaddress
import re
import socket
from dataclasses import dataclass

from ..core.errors import InputError

_TITLE = re.compile(r"[ -\[\]-~]{1,16}")  # the value representation AE, PS3.5 6.2
_PEER = re.compile(r"(?P<title>.+)@(?P<host>\[[\w:.%]+\]|[\w.-]+):(?P<port>\d+)", re.ASCII)


@dataclass(frozen=True)
class Peer:
    ae_title: str
    host: str
    port: int

    @classmethod
    def parse(cls, forward: str) -> "Peer":
        match = _PEER.fullmatch(forward.strip())
        if not match or not 0 < int(match["port"]) < 2**16:
            raise InputError(
                f"`forward=` takes AE@HOST:PORT, as in PACS@127.0.0.1:4242; got {forward!r}."
            )
        title = check_title(match["title"], "forward")
        return cls(title, match["host"].strip("[]"), int(match["port"]))

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.ae_title}@{host}:{self.port}"


def check_title(title: str, argument: str) -> str:
    """The title without the spaces around it, which are not significant."""
    if not _TITLE.fullmatch(title.strip()):
        raise InputError(
            f"`{argument}=` needs an AE title of 1 to 16 ASCII characters without a backslash; "
            f"got {title!r}."
        )
    return title.strip()


def listening_address(ae_title: str, bind: str, port: int, *, has_callers: bool) -> Peer:
    """Where to listen. Beyond this machine, only named callers may be let in."""
    if not 0 <= port < 2**16:
        raise InputError(f"`port=` runs from 1 to 65535, or is 0 for a free one; got {port}.")
    try:
        found = socket.getaddrinfo(bind.strip("[]"), port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"`bind=` needs an address of this machine, or 0.0.0.0 for all; got {bind!r}."
        ) from error
    host = str(min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0])
    if not (ipaddress.ip_address(host).is_loopback or has_callers):
        raise InputError(
            f"Other machines can reach {bind}. Name the AE title of each scanner with `allow=`."
        )
    return Peer(check_title(ae_title, "ae_title"), host, port)
