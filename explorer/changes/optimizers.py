"""Running an optimiser on a model, in a process of its own."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import onnx

from explorer.errors import ExplorerError, brief, suggest
from explorer.graph.proto import protos
from explorer.graph.storage.weights import Weights
from explorer.runtimes.ort_sessions import save_optimised
from explorer.runtimes.sandbox import NotRun, Sandbox
from explorer.runtimes.scratch import Scratch

Optimizer = str | Callable[[onnx.ModelProto], onnx.ModelProto]
_LEAST_SECONDS = 60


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


KNOWN = {"onnxruntime": save_optimised, "onnxslim": _onnxslim, "onnxscript": _onnxscript}
FLOAT16 = "float16"  # Ours, in precision/float16.py. It needs no other process.
NAMES = (*KNOWN, FLOAT16)


def name_of(optimizer: Optimizer) -> str:
    return optimizer if isinstance(optimizer, str) else getattr(optimizer, "__name__", "your function")


def optimise(optimizer: Optimizer, skeleton: onnx.ModelProto, weights: Weights, scratch: Scratch) -> Path:
    """Returns the file, in `scratch`, that the optimiser has made of this model."""
    job, sandbox = job_for(optimizer), Sandbox("the optimiser")
    result = scratch.folder / "proposal.onnx"
    try:
        source = scratch.write(skeleton, weights).path
        sandbox.run(partial(_run, job, source, result), _allowed_seconds(skeleton, weights))
    except NotRun as reason:
        raise ExplorerError(
            f"There is no proposal from {name_of(optimizer)}, since {reason}; run it yourself, and give its result "
            "as the proposal."
        ) from None
    finally:
        sandbox.stop()
    return result


def _run(job: Callable[[Path, Path], None], source: Path, result: Path) -> None:
    try:
        job(source, result)
    except NotRun:
        raise
    except Exception as error:  # It is someone else's code, and may raise anything.
        raise NotRun(f"the optimiser failed with {type(error).__name__} ({brief(error, 200)})") from None


def _allowed_seconds(skeleton: onnx.ModelProto, weights: Weights) -> int:
    """A minute, and a second for each megabyte and for each 20 nodes."""
    return _LEAST_SECONDS + (weights.size_of(skeleton) >> 20) + protos.count_nodes(skeleton) // 20


def job_for(optimizer: Optimizer) -> Callable[[Path, Path], None]:
    """Refuses a name that is unknown, or not installed."""
    if callable(optimizer):
        return partial(_with_function, optimizer)
    if not isinstance(optimizer, str) or optimizer not in KNOWN:
        hint = suggest(str(optimizer), NAMES, f"choose {', '.join(NAMES)} or a function.")
        raise ExplorerError(f"No optimiser is called {optimizer!r}; {hint}")
    if find_spec(optimizer) is None:
        raise ExplorerError(f"{optimizer} is not installed; run `pip install {optimizer}`.")
    return KNOWN[optimizer]
