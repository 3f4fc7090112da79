"""A scanner, the node and a PACS in one process, on this machine's loopback address."""

import threading
from pathlib import Path

from pynetdicom import AE, evt
from pynetdicom.sop_class import CTImageStorage

import keras_lowdose as kl

HOST, SUCCESS, PATIENCE_SECONDS = "127.0.0.1", 0x0000, 600


def through_node(series: str, spool: str) -> None:
    """Send a DICOM folder to a new node, and return once the PACS has every result."""
    files = sorted(Path(series).glob("*.dcm"))
    arrivals, stop = threading.Semaphore(0), threading.Event()
    peer = AE("PACS")
    peer.add_supported_context(CTImageStorage)
    peer.add_requested_context(CTImageStorage, "1.2.840.10008.1.2.1")
    handlers = [(evt.EVT_C_STORE, lambda _: arrivals.release() or SUCCESS)]
    pacs = peer.start_server((HOST, 0), block=False, evt_handlers=handlers)

    def send_and_wait(port: int) -> None:
        try:
            association = peer.associate(HOST, port, ae_title="LOWDOSE")
            for file in files:
                association.send_c_store(file)
            association.release()
            delivered.append(all(arrivals.acquire(timeout=PATIENCE_SECONDS) for _ in files))
        finally:
            stop.set()

    def start_sending(port: int) -> None:
        threading.Thread(target=send_and_wait, args=[port]).start()

    delivered: list[bool] = []
    forward = f"PACS@{HOST}:{pacs.server_address[1]}"
    kl.serve(spool, forward, port=0, quiet_seconds=0.5, ready=start_sending, stop=stop)
    pacs.shutdown()
    if delivered != [True]:
        raise RuntimeError("The node did not deliver the series.")
