from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from ..node import limits
from .options import AssumeHu, Blend, Model, NoiseHu, Stages, Threads


def _pem(help: str) -> object:
    return Option(metavar="F.pem", help=help)


def command(
    spool: Annotated[
        Path,
        Option(
            metavar="DIR",
            help="Where images wait until the PACS has their result: a new or empty folder on a "
            "local disk, or an earlier run's spool. For one node at a time.",
        ),
    ],
    forward: Annotated[
        str,
        Option(
            metavar="AE@HOST:PORT",
            help="The PACS, which cannot be another lowdose node. IPv6 goes in square brackets.",
        ),
    ],
    port: Annotated[
        int, Option(metavar="N", help="The port to listen on; 0 takes a free one.")
    ] = limits.DEFAULT_PORT,
    ae_title: Annotated[
        str, Option(metavar="AE", help="The title that callers must call, and that calls the PACS.")
    ] = limits.DEFAULT_AE_TITLE,
    bind: Annotated[
        str, Option(metavar="ADDRESS", help="Where to listen. Beyond loopback it needs --allow.")
    ] = limits.DEFAULT_BIND,
    allow: Annotated[
        list[str] | None, Option(metavar="AE", help="Accept only this calling title. May repeat.")
    ] = None,
    model: Model = None,
    blend: Blend = None,
    noise_hu: NoiseHu = None,
    stages: Stages = None,
    assume_hu: AssumeHu = False,
    threads: Threads = None,
    description: Annotated[
        list[str] | None,
        Option(
            metavar="TEXT",
            help="Take only series with this in their description, in any case. * and ? are wild. "
            "May repeat.",
        ),
    ] = None,
    exclude: Annotated[
        list[str] | None,
        Option(metavar="TEXT", help="Skip series with this in their description. May repeat."),
    ] = None,
    min_thickness_mm: Annotated[
        float | None,
        Option(metavar="MM", help="Take a series, whole, only if a slice is at least so thick."),
    ] = None,
    max_thickness_mm: Annotated[
        float | None, Option(metavar="MM", help="The same for a slice that is at most so thick.")
    ] = None,
    quiet_seconds: Annotated[
        float, Option(metavar="S", help="Start on a series after so long without an image.")
    ] = limits.DEFAULT_QUIET_SECONDS,
    max_spool_gb: Annotated[
        float,
        Option(
            metavar="GB",
            help="Refuse images while the spool holds so much. A compressed image counts at the "
            "size of its result.",
        ),
    ] = limits.DEFAULT_SPOOL_GB,
    tls_cert: Annotated[
        Path | None, _pem("Listen with TLS only, showing this certificate.")
    ] = None,
    tls_key: Annotated[Path | None, _pem("Its key, if that is a file of its own.")] = None,
    tls_ca: Annotated[Path | None, _pem("Callers must show a certificate from this CA.")] = None,
    forward_ca: Annotated[
        Path | None,
        _pem("Send with TLS. The PACS' certificate must be from this CA and name HOST."),
    ] = None,
    forward_cert: Annotated[Path | None, _pem("The certificate to show to the PACS.")] = None,
    forward_key: Annotated[Path | None, _pem("Its key, if that is a file of its own.")] = None,
) -> None:
    """Run a DICOM node that denoises the CT it is sent, for a PACS."""
    from ..node.serve import serve

    with suppress(KeyboardInterrupt):  # a signal is how a service is meant to end
        serve(
            spool,
            forward,
            port=port,
            ae_title=ae_title,
            bind=bind,
            allow=allow or (),
            model=model,
            blend=blend,
            stages=stages,
            noise_hu=noise_hu,
            assume_hu=assume_hu,
            description=description or (),
            exclude=exclude or (),
            min_thickness_mm=min_thickness_mm,
            max_thickness_mm=max_thickness_mm,
            quiet_seconds=quiet_seconds,
            max_spool_gb=max_spool_gb,
            tls_cert=tls_cert,
            tls_key=tls_key,
            tls_ca=tls_ca,
            forward_cert=forward_cert,
            forward_key=forward_key,
            forward_ca=forward_ca,
        )
