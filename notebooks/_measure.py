"""Running, timing and plotting the lessons' models."""

import os
from collections import Counter
from collections.abc import Mapping
from io import BytesIO
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np
import onnx
from IPython.display import display_png
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray

Model = onnx.ModelProto | str
Inputs = Mapping[str, NDArray[Any]]

_WARM_UP, _ROUNDS = 3, 21


def _load(model: Model, optimised_copy: Path | None = None) -> Any:
    """The optimiser is on only if there is a place for the graph that it makes."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It has to be set before the import.
    import onnxruntime as ort

    options, levels = ort.SessionOptions(), ort.GraphOptimizationLevel
    options.intra_op_num_threads = 1
    options.log_severity_level = 3  # Errors only.
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimised_copy else levels.ORT_DISABLE_ALL
    if optimised_copy:
        options.optimized_model_filepath = str(optimised_copy)
    proto = onnx.parser.parse_model(model) if isinstance(model, str) else model
    return ort.InferenceSession(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])


def run(model: Model, **inputs: NDArray[Any]) -> NDArray[Any]:
    """The first output of a model or of ONNX text, from ONNX Runtime with its optimiser off."""
    return np.asarray(_load(model).run(None, inputs)[0])


def named_output(model: Model, name: str, inputs: Inputs) -> NDArray[Any]:
    return np.asarray(_load(model).run([name], inputs)[0])


def race(before: Model, after: Model, **inputs: NDArray[Any]) -> None:
    """Print how long both models take in ONNX Runtime, with its optimiser off and then on."""
    print(f"{'optimiser':<10}{'before':>12}{'after':>12}{'after / before':>17}")
    _report("off", [_load(before), _load(after)], inputs)
    with TemporaryDirectory() as folder:
        copies = Path(folder, "before.onnx"), Path(folder, "after.onnx")
        _report("on", [_load(before, copies[0]), _load(after, copies[1])], inputs)
        print(f"\nMedian of {_ROUNDS} runs on one CPU thread. With the optimiser on, the runtime ran")
        for copy in copies:
            print(f"  {copy.stem + ':':<8}{_operators(onnx.load(copy))}")


def _report(label: str, runtimes: list[Any], inputs: Inputs) -> None:
    seconds = np.empty((_WARM_UP + _ROUNDS, len(runtimes)))
    for turn, i in np.ndindex(seconds.shape):  # Taking turns spreads the machine's other load over both.
        start = perf_counter()
        runtimes[i].run(None, inputs)
        seconds[turn, i] = perf_counter() - start
    before, after = np.median(seconds[_WARM_UP:], axis=0) * 1e3
    print(f"{label:<10}{before:>9.2f} ms{after:>9.2f} ms{after / before:>17.2f}")


def _operators(model: onnx.ModelProto) -> str:
    counts = Counter(node.op_type for node in model.graph.node)
    if len(counts) > 8:
        return f"{counts.total()} nodes of {len(counts)} kinds"
    return ", ".join(op if times == 1 else f"{times} × {op}" for op, times in counts.items())


def plot(x: ArrayLike, curves: Mapping[str, ArrayLike], xlabel: str, *, log: bool = False) -> None:
    """Show named curves over `x`. Each has its own dashes, so that one on top of another stays visible."""
    figure = Figure(figsize=(6, 2.6), layout="constrained")
    axes = figure.subplots()
    for (label, y), style in zip(curves.items(), cycle(["-", "--", ":"])):
        axes.plot(x, np.ravel(y), style, label=label, linewidth=2)
    axes.set(xlabel=xlabel, ylabel="output", xscale="log" if log else "linear")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(image := BytesIO(), format="png", dpi=90, metadata={"Software": None})
    display_png(image.getvalue(), raw=True)  # type: ignore[no-untyped-call]
