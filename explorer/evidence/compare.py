"""Comparing two models in another process, where a crash or a hang harms nothing."""

import threading
from concurrent.futures import BrokenExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
from loky import ProcessPoolExecutor

from explorer.errors import brief
from explorer.evidence.comparison import NOT_RUN, Comparison, Tolerance
from explorer.evidence.experiment import Experiment, Side
from explorer.evidence.inputs import Inputs, read
from explorer.graph.export import write
from explorer.graph.source import Source

SITE_SECONDS, MODEL_SECONDS = 60.0, 600.0


class Sandbox:
    """One worker, kept between comparisons because starting it takes a second."""

    def __init__(self) -> None:
        self._pool: Any = None
        self._lock = threading.Lock()

    def run(self, experiment: Experiment, seconds: float) -> Comparison:
        with self._lock:
            self._pool = self._pool or ProcessPoolExecutor(max_workers=1, timeout=300)
            try:
                result: Comparison = self._pool.submit(experiment.run).result(seconds)
            except BaseException as error:
                self._pool.shutdown(kill_workers=True)
                self._pool = None
                if not isinstance(error, Exception):
                    raise
                return Comparison(NOT_RUN, _explain(error, seconds))
            return result


def _explain(error: Exception, seconds: float) -> str:
    if isinstance(error, TimeoutError):
        return f"the runtime gave no answer within {seconds:g} s and was stopped"
    if isinstance(error, BrokenExecutor):
        return "the runtime crashed"
    return f"the runtime failed with {type(error).__name__} ({brief(error, 200)})"


# Two, so that a match's evidence never waits for a whole model.
_SITES, _MODELS = Sandbox(), Sandbox()


def compare_sites(
    before: onnx.ModelProto, after: onnx.ModelProto, tolerance: Tolerance, seconds: float = SITE_SECONDS
) -> Comparison:
    with TemporaryDirectory() as folder:
        sides = [Side(Path(folder, f"{i}.onnx"), model) for i, model in enumerate((before, after))]
        for side in sides:
            side.path.write_bytes(side.skeleton.SerializeToString())
        return _SITES.run(Experiment(sides[0], sides[1], None, tolerance, is_site=True), seconds)


def compare_models(
    before: tuple[onnx.ModelProto, Source],
    after: tuple[onnx.ModelProto, Source],
    inputs: Inputs | None,
    tolerance: Tolerance,
    seconds: float = MODEL_SECONDS,
) -> Comparison:
    """Each model is a skeleton and the source that holds its weights."""
    given = None if inputs is None else read(inputs, before[0])
    with TemporaryDirectory() as folder:
        sides = []
        for i, (skeleton, source) in enumerate((before, after)):
            sides.append(Side(Path(folder, f"{i}.onnx"), skeleton))
            try:
                write(skeleton, source, sides[-1].path, f"{i}.data")
            except OSError as error:
                return Comparison(
                    NOT_RUN, f"the models cannot be written to a temporary folder ({brief(error)})"
                )
        return _MODELS.run(Experiment(sides[0], sides[1], given, tolerance, is_site=False), seconds)
