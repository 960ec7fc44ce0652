"""tract on the CPU. It wants each input's shape and type as a fact, so a model is compiled for the inputs that come."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from explorer.errors import brief
from explorer.runtimes.runtime import Kernel, Missing, Mode, NodeTime, Refused, Runtime

_LACKING = re.compile(r"Unimplemented\((.*?)\)")


class _Tract:
    name = "tract"
    package = "tract"
    modes: tuple[Mode, ...] = (Mode.DEFAULT_SESSION,)

    def version(self) -> str:
        import tract

        return str(tract.version())

    def load(self, file: Path, mode: Mode, *, profile: bool = False) -> _Plan:
        return _Plan(file)

    def kernels(self) -> Iterable[Kernel]:
        return []


TRACT: Runtime = _Tract()


class _Plan:
    def __init__(self, file: Path) -> None:
        self._file = file
        with _translating_errors():
            model = self._read()
            self._inputs = [model.input_name(i) for i in range(model.input_count())]
        self._facts: list[str] | None = None  # For which the runnable was made.
        self._runnable: Any = None
        self._latest: list[Any] = []
        self._runs = 0

    def run(self, outputs: Sequence[str], feed: Mapping[str, Any]) -> list[Any]:
        if odd := feed.keys() ^ set(self._inputs):
            raise Refused(f"it takes {min(odd)} for {'a constant' if min(odd) in feed else 'an input'}")
        if not all(hasattr(value, "dtype") for value in feed.values()):
            raise Refused("it takes only tensors")
        self._latest = [feed[name] for name in self._inputs]
        facts = list(map(_fact, self._latest))
        with _translating_errors():
            if facts != self._facts:
                self._facts = self._runnable = None
                self._runnable, self._facts = self._compiled(facts), facts
            self._runs += 1
            return list(map(_array, self._runnable.run(self._latest)))

    def node_seconds(self) -> list[NodeTime]:
        """Its profiler repeats the latest run for five seconds. That is too long for a count after a single run."""
        if self._runs < 2 or self._runnable is None:
            return []
        with _translating_errors():
            nodes = json.loads(self._runnable.profile_json(self._latest))["nodes"]
        timed = (
            node for node in nodes if "secs_per_iter" in node and node["op_name"] not in ("Const", "Source")
        )
        return [NodeTime(node["node_name"], node["op_name"], node["secs_per_iter"]) for node in timed]

    def _read(self) -> Any:
        import tract

        return tract.onnx().load(self._file)

    def _compiled(self, facts: list[str]) -> Any:
        import tract

        model = self._read()
        for i in range(model.output_count()):
            model.set_output_fact(i, None)
        for i, fact in enumerate(facts):
            model.set_input_fact(i, fact)
        try:
            return model.into_model().into_runnable()
        except tract.TractError:
            # A model that names the sizes of inner values takes only those names.
            with suppress(tract.TractError):
                return self._read().into_model().into_runnable()
            raise


def _fact(array: Any) -> str:
    dtype = "bool" if array.dtype.kind == "b" else f"{array.dtype.kind}{8 * array.dtype.itemsize}"
    return ",".join([*map(str, array.shape), dtype])


def _array(tensor: Any) -> Any:
    import tract

    try:
        return tensor.to_numpy()
    except tract.TractError:  # It has a type of its own for int64 that may hold sizes.
        return tensor.convert_to(tract.DatumType.I64).to_numpy()


@contextmanager
def _translating_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Its bindings let through errors of numpy and ctypes too.
        if lacking := _LACKING.search(str(error)):
            raise Missing(f"it has no {brief(lacking[1])}") from None
        first, _, causes = str(error).partition("\n\nCaused by:")
        cause = causes.strip().rpartition("\n")[2].strip().lstrip("0123456789: ")
        raise Refused(brief(f"{brief(first, 120)}: {cause}" if cause else first, 240)) from None
