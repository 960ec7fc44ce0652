"""The sandbox's side of a job: a process that takes orders on its standard input, and ends when that does."""

import pickle
import sys
import traceback
from enum import Enum, auto
from pkgutil import resolve_name
from typing import IO

from explorer.runtimes.pipes import send, start_serving

_answers: IO[bytes] | None = None  # Set in a worker only, while someone waits for its job.


class NotRun(Exception):
    """The message says why there is no evidence."""


def give_up_if_killed(status: int | None, subject: str) -> None:
    """That a process has ended by SIGKILL says nothing of the model."""
    if status == -9:
        raise NotRun(f"{subject} was ended from outside, perhaps for lack of memory")


class Message(Enum):
    PROGRESS = auto()
    RESULT = auto()
    NOT_RUN = auto()
    BUG = auto()
    ENDED = auto()


def report(progress: str) -> None:
    """Tell whoever waits for the present job how far it is."""
    if _answers:
        send(_answers, pickle.dumps((Message.PROGRESS, progress)))


def prepare(name: str) -> None:
    if callable(found := resolve_name(name)):
        found()


def serve() -> None:
    global _answers
    orders, outgoing = start_serving()
    while True:
        sys.path[:], job, wants_answer = pickle.loads(orders.get())
        _answers = outgoing if wants_answer else None
        answer = _outcome(job)
        if _answers:
            send(_answers, answer)
        del job, answer  # They may be large, and the next order far off.


def _outcome(job: bytes) -> bytes:
    try:
        return pickle.dumps((Message.RESULT, pickle.loads(job)()))
    except NotRun as reason:
        return pickle.dumps((Message.NOT_RUN, str(reason)))
    except MemoryError:
        return pickle.dumps((Message.NOT_RUN, "there is not enough memory"))
    except Exception:  # It is raised again on the other side.
        return pickle.dumps((Message.BUG, traceback.format_exc()))
