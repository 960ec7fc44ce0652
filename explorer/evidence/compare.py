"""Handing two models to the sandbox, and getting their comparison back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import onnx

from explorer.evidence.comparison import Comparison, Verdict
from explorer.evidence.inputs.given import Feed, Inputs, read, required
from explorer.evidence.inputs.sampler import Trial
from explorer.evidence.inputs.schedule import Reach
from explorer.evidence.probes.recording import Recording
from explorer.evidence.probes.taps import Tap
from explorer.evidence.tolerance import Tolerance
from explorer.evidence.verdict.experiment import Experiment
from explorer.graph.inference.shapes import InputShapes, with_input_shapes
from explorer.graph.proto.types import TensorType, onnx_dtype
from explorer.graph.storage.source import Source, load
from explorer.runtimes.onnx_runtime import ONNX_RUNTIME
from explorer.runtimes.runtime import Runtime
from explorer.runtimes.sandbox import SANDBOX, NotRun, Progress, silently
from explorer.runtimes.scratch import ModelFile, Scratch

SITE_SECONDS, MODEL_SECONDS = 60.0, 600.0


class WholeModel(NamedTuple):
    skeleton: onnx.ModelProto
    source: Source  # Which holds its weights.


@dataclass(frozen=True)
class SitePair:
    """A few nodes of a model before and after a rewrite, as two small models with the same inputs."""

    before: onnx.ModelProto
    after: onnx.ModelProto
    border: list[Tap]  # The values of the whole model that these inputs stand for.
    reach: Reach = Reach.ANY


def compare_files(
    first: Path,
    second: Path,
    inputs: Inputs | None,
    shapes: InputShapes,
    tolerance: Tolerance,
    seconds: float,
) -> Comparison:
    before, after = load(first), load(second)
    pinned = with_input_shapes(before.skeleton, shapes)
    given = [] if inputs is None else read(inputs, pinned)
    return compare_models(
        WholeModel(pinned, before), WholeModel(after.skeleton, after), given, tolerance, seconds
    )


def compare_models(
    before: WholeModel,
    after: WholeModel,
    given: list[Feed],
    tolerance: Tolerance,
    seconds: float,
    *,
    runtime: Runtime = ONNX_RUNTIME,
    is_timed: bool = True,
    progress: Progress = silently,
) -> Comparison:
    try:
        with Scratch() as scratch:
            first, second = (scratch.write(skeleton, source.weights) for skeleton, source in (before, after))
            experiment = Experiment(first, second, runtime, tolerance, given, is_timed=is_timed)
            result = SANDBOX.run(experiment.run, seconds, progress)
    except NotRun as reason:
        result = Comparison(Verdict.NOT_RUN, str(reason))
    return replace(result, runtime=runtime.name, tolerance=tolerance)


def compare_site(
    site: SitePair,
    with_neighbours: SitePair | None,
    recording: Recording | None,
    tolerance: Tolerance,
    seconds: float,
    *,
    runtime: Runtime = ONNX_RUNTIME,
    is_timed: bool,
) -> Comparison:
    try:
        job = partial(_compare_site, site, with_neighbours, recording, runtime, tolerance, is_timed)
        result = SANDBOX.run(job, seconds)
    except NotRun as reason:
        result = Comparison(Verdict.NOT_RUN, str(reason))
    return replace(result, runtime=runtime.name, tolerance=tolerance)


def _compare_site(
    site: SitePair,
    with_neighbours: SitePair | None,
    recording: Recording | None,
    runtime: Runtime,
    tolerance: Tolerance,
    is_timed: bool,
) -> Comparison:
    in_place = recording.trials(site.border) if recording else []
    result = _run(site, in_place, runtime, tolerance, is_timed=is_timed)
    if recording and in_place:
        result = replace(result, notes=(*result.notes, *recording.notes))
    elif recording:
        result = replace(
            result, notes=(*result.notes, "Not run in its place: the model's inputs never reach it.")
        )
    if with_neighbours and result.verdict is Verdict.AGREES:
        # A default session merges nodes with their neighbours, and may do so wrongly.
        in_place = recording.trials(with_neighbours.border) if recording else []
        wider = _run(with_neighbours, in_place, runtime, tolerance, only_optimiser=True)
        if wider.verdict is Verdict.DIFFERS:
            return replace(wider, reason=f"with the nodes around it, {wider.reason}")
    return result


def _run(
    pair: SitePair,
    in_place: list[Trial],
    runtime: Runtime,
    tolerance: Tolerance,
    *,
    only_optimiser: bool = False,
    is_timed: bool = False,
) -> Comparison:
    with Scratch() as scratch:
        files = []
        for model in (pair.before, pair.after):
            _mend_declarations(model, [trial.feed for trial in in_place])
            files.append(ModelFile.write(model, scratch.folder))
        return Experiment(
            files[0],
            files[1],
            runtime,
            tolerance,
            in_place=in_place,
            is_site=True,
            only_optimiser=only_optimiser,
            reach=pair.reach,
            is_timed=is_timed,
        ).run()


def _mend_declarations(model: onnx.ModelProto, feeds: Sequence[Feed]) -> None:
    """Where inference knew no type or rank, a site's input has a guessed one. The recorded values know better."""
    declared = required(model)
    for info in model.graph.input:
        seen = [TensorType(onnx_dtype(feed[info.name].dtype), feed[info.name].shape) for feed in feeds]
        if any(declared[info.name].contradicts(found) for found in seen):
            shapes = [feed[info.name].shape for feed in feeds]
            columns = zip(*shapes, strict=False)
            dims = [sizes[0] if len(set(sizes)) == 1 and sizes[0] > 0 else None for sizes in columns]
            info.type.CopyFrom(onnx.helper.make_tensor_type_proto(seen[0].dtype, dims))
            for output in model.graph.output:
                output.ClearField("type")
