"""Running an optimiser on a model, in a process of its own."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import onnx

from explorer.errors import ExplorerError, suggest
from explorer.graph.proto import protos
from explorer.graph.storage.weights import Weights
from explorer.runtimes.sandbox import NotRun, Sandbox
from explorer.runtimes.scratch import write_for_sandbox

Optimizer = str | Callable[[onnx.ModelProto], onnx.ModelProto]
_LEAST_SECONDS = 60


def _onnxruntime(source: Path, result: Path) -> None:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.log_severity_level = 4
    # The level above this one writes operators that suit only the processor at hand.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(result)
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", f"{result.name}.data"
    )
    ort.InferenceSession(source, options, ["CPUExecutionProvider"])


def _onnxslim(source: Path, result: Path) -> None:
    import onnxslim

    _with_function(onnxslim.slim, source, result)


def _onnxscript(source: Path, result: Path) -> None:
    from onnxscript.optimizer import optimize

    _with_function(optimize, source, result)


def _with_function(function: Callable[[onnx.ModelProto], object], source: Path, result: Path) -> None:
    model = function(onnx.load(source))
    if not isinstance(model, onnx.ModelProto):
        raise NotRun(f"the optimiser returned {type(model).__name__} instead of a ModelProto")
    onnx.save(model, result, save_as_external_data=True, location=f"{result.name}.data")


KNOWN = {"onnxruntime": _onnxruntime, "onnxslim": _onnxslim, "onnxscript": _onnxscript}


def name_of(optimizer: Optimizer) -> str:
    return optimizer if isinstance(optimizer, str) else getattr(optimizer, "__name__", "your function")


def optimise(optimizer: Optimizer, skeleton: onnx.ModelProto, weights: Weights, folder: Path) -> Path:
    """Returns the file, in `folder`, that the optimiser has made of this model."""
    job, sandbox = job_for(optimizer), Sandbox("the optimiser")
    try:
        source = write_for_sandbox(skeleton, weights, folder / "original.onnx").path
        sandbox.run(partial(job, source, folder / "proposal.onnx"), _allowed_seconds(skeleton, weights))
    except NotRun as reason:
        raise ExplorerError(
            f"There is no proposal from {name_of(optimizer)}, since {reason}; run it yourself, and give its result "
            "as the proposal."
        ) from None
    finally:
        sandbox.stop()
    return folder / "proposal.onnx"


def _allowed_seconds(skeleton: onnx.ModelProto, weights: Weights) -> int:
    """A minute, and a second for each megabyte and for each 20 nodes."""
    return _LEAST_SECONDS + (weights.size_of(skeleton) >> 20) + protos.count_nodes(skeleton) // 20


def job_for(optimizer: Optimizer) -> Callable[[Path, Path], None]:
    """Refuses a name that is unknown, or not installed."""
    if callable(optimizer):
        return partial(_with_function, optimizer)
    if not isinstance(optimizer, str) or optimizer not in KNOWN:
        hint = suggest(str(optimizer), KNOWN, f"choose {', '.join(KNOWN)} or a function.")
        raise ExplorerError(f"No optimiser is called {optimizer!r}; {hint}")
    if find_spec(optimizer) is None:
        raise ExplorerError(f"{optimizer} is not installed; run `pip install {optimizer}`.")
    return KNOWN[optimizer]
