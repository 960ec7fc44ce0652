"""The sandbox's side of a job: a process that takes orders on its standard input, and ends when that does."""

import os
import pickle
import sys
import threading
import traceback
from enum import Enum, auto
from pkgutil import resolve_name
from queue import SimpleQueue
from typing import IO

_HEAD = 8  # Bytes that hold a message's length.
_answers: IO[bytes] | None = None  # Set in a worker only, while someone waits for its job.


class NotRun(Exception):
    """The message says why there is no evidence."""


class Message(Enum):
    PROGRESS = auto()
    RESULT = auto()
    NOT_RUN = auto()
    BUG = auto()
    ENDED = auto()


def send(stream: IO[bytes], message: bytes) -> None:
    stream.writelines([len(message).to_bytes(_HEAD), message])
    stream.flush()


def receive(stream: IO[bytes]) -> bytes:
    """Empty if the other side has gone."""
    length = int.from_bytes(stream.read(_HEAD))
    message = stream.read(length)
    return message if len(message) == length else b""


def report(progress: str) -> None:
    """Tell whoever waits for the present job how far it is."""
    if _answers:
        send(_answers, pickle.dumps((Message.PROGRESS, progress)))


def prepare(name: str) -> None:
    if callable(found := resolve_name(name)):
        found()


def serve() -> None:
    global _answers
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # What a job prints must not get among the answers.
    orders: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_listen, args=[incoming, orders], daemon=True).start()
    while True:
        sys.path[:], job, wants_answer = pickle.loads(orders.get())
        _answers = outgoing if wants_answer else None
        answer = _outcome(job)
        if _answers:
            send(_answers, answer)
        del job, answer  # They may be large, and the next order far off.


def _listen(incoming: IO[bytes], orders: SimpleQueue[bytes]) -> None:
    while order := receive(incoming):
        orders.put(order)
    os._exit(0)  # Nobody waits for the job any more.


def _outcome(job: bytes) -> bytes:
    try:
        return pickle.dumps((Message.RESULT, pickle.loads(job)()))
    except NotRun as reason:
        return pickle.dumps((Message.NOT_RUN, str(reason)))
    except MemoryError:
        return pickle.dumps((Message.NOT_RUN, "there is not enough memory"))
    except Exception:  # It is raised again on the other side.
        return pickle.dumps((Message.BUG, traceback.format_exc()))
