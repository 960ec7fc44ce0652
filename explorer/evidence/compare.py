"""Handing two models to the sandbox, and getting their comparison back."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import onnx

from explorer.evidence.comparison import Comparison, Verdict
from explorer.evidence.inputs.given import Feed, Inputs, read
from explorer.evidence.tolerance import Tolerance
from explorer.graph.inference.input_shapes import InputShapes, with_input_shapes
from explorer.graph.storage.source import ModelLike, Source, load
from explorer.runtimes.runtime import Runtime
from explorer.runtimes.sandbox import SANDBOX, NotRun, Progress, silently
from explorer.runtimes.scratch import Scratch

SITE_SECONDS, MODEL_SECONDS = 60.0, 600.0


class WholeModel(NamedTuple):
    skeleton: onnx.ModelProto
    source: Source  # Which holds its weights.


def compare_files(
    first: ModelLike,
    second: ModelLike,
    inputs: Inputs | None,
    shapes: InputShapes,
    tolerance: Tolerance,
    seconds: float,
    progress: Progress = silently,
    *,
    runtime: Runtime,
) -> Comparison:
    before, after = load(first), load(second)
    pinned = with_input_shapes(before.skeleton, shapes)
    given = [] if inputs is None else read(inputs, pinned)
    models = WholeModel(pinned, before), WholeModel(after.skeleton, after)
    return compare_models(
        *models, given, tolerance, seconds, runtime=runtime, promised=shapes, progress=progress
    )


def compare_models(
    before: WholeModel,
    after: WholeModel,
    given: list[Feed],
    tolerance: Tolerance,
    seconds: float,
    *,
    runtime: Runtime,
    promised: Collection[str] = (),
    is_timed: bool = True,
    is_brief: bool = False,
    progress: Progress = silently,
) -> Comparison:
    """`promised` names the inputs whose shapes the user gave."""
    from explorer.evidence.verdict.experiment import Experiment  # Slow to import.

    try:
        with Scratch() as scratch:
            progress("Writing both models")
            first, second = (scratch.write(skeleton, source.weights) for skeleton, source in (before, after))
            experiment = Experiment(
                first,
                second,
                runtime,
                tolerance,
                given,
                list(promised),
                is_brief=is_brief,
                is_timed=is_timed,
                seconds=seconds,
            )
            result = SANDBOX.run(experiment.run, seconds, progress)
    except NotRun as reason:
        result = Comparison(Verdict.NOT_RUN, str(reason))
    return replace(result, runtime=runtime.name, tolerance=tolerance)
