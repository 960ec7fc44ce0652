"""Opening and running ONNX Runtime's sessions. Its errors are translated here."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from explorer.errors import brief
from explorer.runtimes.ort_profiles import node_times
from explorer.runtimes.runtime import Missing, Mode, NodeTime, Refused, Unsupported

CPU = "CPUExecutionProvider"
# Its refusal names the operator with or without the domain.
_MADE_FOR_GPUS = re.compile(r"com\.microsoft\.GroupNorm\b|implementation for GroupNorm\(")
_LACKING = re.compile(
    r"NOT_IMPLEMENTED|is not a registered function/op|only \*guarantees\* support|Unsupported model IR"
)
_NOT_IN_NUMPY = re.compile(r"tensor\((bfloat16|float[468]\w*|u?int[24])\)", re.IGNORECASE)


class OrtSession:
    """An `Executable`."""

    def __init__(self, session: Any, *, is_profiling: bool) -> None:
        self._session = session
        self._is_profiling = is_profiling
        self._node_times: list[NodeTime] = []
        ends = (*session.get_inputs(), *session.get_outputs())
        self._foreign_type = _NOT_IN_NUMPY.search(" ".join(end.type for end in ends))

    def run(self, outputs: Sequence[str], feed: Mapping[str, Any]) -> list[Any]:
        if self._foreign_type:
            raise Unsupported(f"it cannot pass {self._foreign_type[1]} to numpy")
        with _translating_errors():
            results: list[Any] = self._session.run(outputs, feed)
        return results

    def node_seconds(self) -> list[NodeTime]:
        if self._is_profiling:
            self._is_profiling = False
            profile = Path(self._session.end_profiling())
            self._node_times = node_times(profile.read_text("utf-8", "replace"))
            profile.unlink()
        return self._node_times


def save_optimised(source: Path, result: Path) -> None:
    """Write what the runtime's optimiser makes of a model. Raises `Refused`."""
    import onnxruntime as ort

    options = session_options(Mode.DEFAULT_SESSION)
    # The level above this one writes operators that suit only the processor at hand.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(result)
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", f"{result.name}.data"
    )
    open_session(source, options)


def session_options(mode: Mode) -> Any:
    import onnxruntime as ort

    ort.disable_telemetry_events()  # Older versions do not read ORT_DISABLE_TELEMETRY.
    options = ort.SessionOptions()
    options.log_severity_level = 4
    # Threads that spin while idle would slow the other side.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if mode is Mode.OPTIMISER_OFF:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        # This order runs a Shape as soon as it can, so that measuring a value does not keep it in memory.
        options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
        # Otherwise a second run takes room for all its values anew, beside what the first one took.
        options.enable_mem_pattern = False
    return options


def open_session(model: Path | bytes, options: Any, provider: str = CPU) -> Any:
    import onnxruntime as ort

    source = model if isinstance(model, bytes) else str(model)
    with _translating_errors():
        session = ort.InferenceSession(
            source, options, list(dict.fromkeys([provider, CPU])), enable_fallback=0
        )
    if provider not in session.get_providers():  # It only warns, and goes on with the CPU.
        raise Refused(f"{provider} does not start; a driver or a library may be missing")
    return session


@contextmanager
def _translating_errors() -> Iterator[None]:
    """The message loses its error code and the temporary file's name."""
    try:
        yield
    except Exception as error:  # The runtime's errors share no narrower base class.
        message = str(error)
        if message.startswith("[ONNXRuntimeError]"):
            message = message.split(" : ", 3)[-1]
        if message.startswith("Load model from "):
            message = message.partition(" failed:")[2]
        if _MADE_FOR_GPUS.search(message):
            raise Unsupported(brief(message, 240)) from None
        kind = Missing if _LACKING.search(str(error)) else Refused
        raise kind(brief(message, 240)) from None
