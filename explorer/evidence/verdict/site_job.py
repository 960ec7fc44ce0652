"""Comparing the two sides of a site, in the sandbox, with what was recorded of its model."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

import onnx

from explorer.evidence.comparison import Comparison, Verdict
from explorer.evidence.inputs.given import Feed, required
from explorer.evidence.inputs.schedule import Reach
from explorer.evidence.probes.recording import Recording, WholeOriginal
from explorer.evidence.probes.taps import Tap
from explorer.evidence.tolerance import Tolerance
from explorer.evidence.verdict.experiment import Experiment, Placement
from explorer.evidence.verdict.remarks import NEVER_REACHED
from explorer.graph.proto.types import TensorType, is_float, numpy_dtype, onnx_dtype
from explorer.runtimes.runtime import Runtime
from explorer.runtimes.scratch import ModelFile, Scratch


@dataclass(frozen=True)
class SitePair:
    """A few nodes of a model before and after a rewrite, as two small models with the same inputs."""

    before: onnx.ModelProto
    after: onnx.ModelProto
    border: list[Tap]  # The values of the whole model that these inputs stand for.
    reach: Reach = Reach.ANY
    held: frozenset[str] = frozenset()  # The inputs that keep their recorded values.


@dataclass(frozen=True)
class SiteJob:
    """One site's evidence, in a form that can be sent to the sandbox."""

    site: SitePair
    with_neighbours: SitePair | None
    recording: Recording | None
    has_given_inputs: bool
    runtime: Runtime
    tolerance: Tolerance
    is_timed: bool
    only_optimiser: bool = False  # As in an `Experiment`. It takes a few ordinary inputs.

    def run(self) -> Comparison:
        result = self._compare(self.site, only_optimiser=self.only_optimiser)
        if self.with_neighbours and result.verdict is Verdict.AGREES:
            # A default session merges nodes with their neighbours, and may do so wrongly.
            wider = self._compare(self.with_neighbours, only_optimiser=True)
            if wider.verdict is Verdict.DIFFERS:
                return replace(wider, reason=f"with the nodes around it, {wider.reason}")
        return result

    def _compare(self, pair: SitePair, *, only_optimiser: bool) -> Comparison:
        recording = self.recording
        recorded = recording.trials(pair.border) if recording else []
        with Scratch() as scratch, ExitStack() as stack:
            for model in (pair.before, pair.after):
                _mend_declarations(model, [trial.feed for trial in recorded])
            before, after = (ModelFile.write(model, scratch.folder) for model in (pair.before, pair.after))
            original = None
            if recording and not self.has_given_inputs and self.tolerance.atol is None:
                original = stack.enter_context(closing(WholeOriginal(recording, pair.border)))
            result = Experiment(
                before,
                after,
                self.runtime,
                self.tolerance,
                promised=recording.promised if recording else (),
                site=Placement(*self._reach(pair, has_values=bool(recorded)), recorded, original),
                only_optimiser=only_optimiser,
                is_timed=self.is_timed and not only_optimiser,
            ).run()
        if recording is None:
            return result
        notes = recording.notes if recorded else [NEVER_REACHED]
        return replace(result, notes=(*result.notes, *notes))

    def _reach(self, pair: SitePair, *, has_values: bool) -> tuple[Reach, frozenset[str]]:
        """An `atol` is meant for values of the real size, and the user's inputs say which sizes and masks count."""
        if pair.reach in (Reach.ANY, Reach.IN_PLACE) or not has_values:
            return pair.reach, pair.held
        if self.tolerance.atol is not None:
            return Reach.IN_PLACE, pair.held
        if self.has_given_inputs:
            types = required(pair.before).items()
            return Reach.INNER, pair.held | {
                name for name, (dtype, _) in types if not is_float(numpy_dtype(dtype))
            }
        return pair.reach, pair.held


def _mend_declarations(model: onnx.ModelProto, feeds: Sequence[Feed]) -> None:
    """Where inference knew no type or rank, a site's input has a guessed one. The recorded values know better."""
    declared = required(model)
    for info in (info for info in model.graph.input if info.name in declared):
        seen = [TensorType(onnx_dtype(feed[info.name].dtype), feed[info.name].shape) for feed in feeds]
        if any(declared[info.name].contradicts(found) for found in seen):
            shapes = [feed[info.name].shape for feed in feeds]
            columns = zip(*shapes, strict=False)
            dims = [sizes[0] if len(set(sizes)) == 1 and sizes[0] > 0 else None for sizes in columns]
            info.type.CopyFrom(onnx.helper.make_tensor_type_proto(seen[0].dtype, dims))
            for output in model.graph.output:
                output.ClearField("type")
