"""Messages between a process and one that it has started, on the standard input and output of the latter."""

from __future__ import annotations

import os
import sys
import threading
from queue import SimpleQueue
from typing import IO

_HEAD = 8  # Bytes that hold a message's length.


def send(stream: IO[bytes], message: bytes) -> None:
    stream.writelines([len(message).to_bytes(_HEAD, "big"), message])
    stream.flush()


def receive(stream: IO[bytes]) -> bytes:
    """Empty if the other side has gone."""
    length = int.from_bytes(stream.read(_HEAD), "big")
    message = stream.read(length)
    return message if len(message) == length else b""


def start_serving() -> tuple[SimpleQueue[bytes], IO[bytes]]:
    """The orders that will come, and the stream for the answers. This process ends when its input does."""
    # Importing OpenVINO reports that to its makers, if this package of theirs can be imported.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # What a job prints must not get among the answers.
    orders: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_listen, args=[incoming, orders], daemon=True).start()
    return orders, outgoing


def _listen(incoming: IO[bytes], orders: SimpleQueue[bytes]) -> None:
    while order := receive(incoming):
        orders.put(order)
    os._exit(0)  # Nobody waits for the job any more.
