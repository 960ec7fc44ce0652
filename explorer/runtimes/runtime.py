"""What a runtime has to offer. A new one is a class with these members, and knows its own limits and errors."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from explorer.words import Word


class Mode(Word):
    """How much a runtime may change a model as it loads it."""

    OPTIMISER_OFF = "optimiser off"
    DEFAULT_SESSION = "default session"


class Refused(Exception):
    """A runtime does not load a model, or does not run it on some inputs. The message is the runtime's reason."""


class Missing(Refused):
    """The runtime lacks an operator, a type or an opset that the model uses. Another runtime may have it."""


class Unsupported(Missing):
    """The reason is a limit of the runtime, and no fault of the model."""


class Kernel(NamedTuple):
    """An operator that a runtime executes as one node."""

    op: str  # With its domain, unless that is ONNX's own.
    version: int  # The opset in which the operator got the definition that this serves.
    types: dict[str, list[int]]  # The element types that it takes, for each type variable that it limits.


class NodeTime(NamedTuple):
    """A node that a runtime has executed. Its optimiser may have made or renamed it."""

    name: str
    op: str  # As the runtime calls it, without a domain.
    seconds: float  # In one run. All turns of a loop add up, and a Loop's own time includes its body's.


def least_times(runs: Sequence[Mapping[tuple[str, str], float]]) -> list[NodeTime]:
    """From each run's seconds by name and operator. Other work on the machine only ever adds to them."""
    nodes = dict.fromkeys(node for run in runs for node in run)
    return [NodeTime(*node, min(run[node] for run in runs if node in run)) for node in nodes]


class Executable(Protocol):
    """A loaded model. It lets go of its files when it is dropped."""

    def run(self, outputs: Sequence[str], feed: Mapping[str, Any]) -> list[Any]:
        """Raises `Refused`."""

    def node_seconds(self) -> list[NodeTime]:
        """The `least_times` of its runs so far, if it was loaded with `profile`. Later runs are not profiled."""


class Runtime(Hashable, Protocol):
    """Its methods are called in the sandbox or in a guest only, so they import its package themselves."""

    name: str  # As in a sentence.
    package: str  # What `import` calls it.
    modes: tuple[Mode, ...]  # The one that changes a model least comes first, and its users' own last.

    def version(self) -> str:
        """Raises `Refused` if it cannot be used as it is installed."""

    def load(self, file: Path, mode: Mode, *, profile: bool = False) -> Executable:
        """Raises `Refused`."""

    def kernels(self) -> Iterable[Kernel]:
        """Empty if it does not say. This may be slow, since `kernels_of` remembers it."""


def refusal_to_load(runtime: Runtime, file: Path) -> Refused | None:
    """Why the runtime does not load a model in the mode that its users get; None if it does."""
    try:
        runtime.load(file, runtime.modes[-1])
    except Refused as refusal:
        return refusal
    return None
