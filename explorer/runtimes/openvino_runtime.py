"""OpenVINO on the CPU."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from explorer.errors import brief
from explorer.runtimes.runtime import Kernel, Missing, Mode, NodeTime, Refused, Runtime, least_times

_LACKING = re.compile(r"No conversion rule found for operations: [^\n]*")
_PLACE_IN_ITS_SOURCE = re.compile(r"(Exception from|Check '[^\n]*' failed at) \S+:\d+:")


class _OpenVino:
    name = "OpenVINO"
    package = "openvino"
    installing = "pip install --no-deps openvino"  # Without its telemetry.
    modes: tuple[Mode, ...] = (Mode.DEFAULT_SESSION,)

    def version(self) -> str:
        return str(_openvino().get_version()).partition("-")[0]

    def load(self, file: Path, mode: Mode, *, profile: bool = False) -> _Request:
        # By default it computes in bfloat16 or float16 on processors that have those.
        settings = {"INFERENCE_PRECISION_HINT": "f32", "PERF_COUNT": profile}
        with _translating_errors():
            return _Request(_core().compile_model(str(file), "CPU", settings), is_profiling=profile)

    def kernels(self) -> Iterable[Kernel]:
        return []


OPENVINO: Runtime = _OpenVino()


class _Request:
    def __init__(self, compiled: Any, *, is_profiling: bool) -> None:
        self._request = compiled.create_infer_request()
        self._inputs = {name for port in compiled.inputs for name in port.get_names()}
        self._is_profiling = is_profiling
        self._runs: list[dict[tuple[str, str], float]] = []

    def run(self, outputs: Sequence[str], feed: Mapping[str, Any]) -> list[Any]:
        if others := feed.keys() - self._inputs:
            raise Refused(f"it takes {min(others)} for a constant")
        with _translating_errors():
            self._request.infer(dict(feed))
            results = [tensor.data.copy() for tensor in self._request.output_tensors[: len(outputs)]]
        if self._is_profiling:
            executed = (node for node in self._request.profiling_info if node.status.name == "EXECUTED")
            self._runs.append({(n.node_name, n.node_type): n.real_time.total_seconds() for n in executed})
        return results

    def node_seconds(self) -> list[NodeTime]:
        self._is_profiling = False
        return least_times(self._runs)


def _openvino() -> Any:
    # Importing its converter, which we do not need, is what reports to its makers.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    return openvino


@lru_cache(maxsize=1)
def _core() -> Any:
    return _openvino().Core()


@contextmanager
def _translating_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Its errors share no narrower base class.
        if lacking := _LACKING.search(str(error)):
            raise Missing(brief(lacking[0], 240)) from None
        raise Refused(brief(_PLACE_IN_ITS_SOURCE.sub("", str(error)), 240)) from None
