"""Running a model with some patches, at the cost of little more than the nodes behind them.

The model is cut into *stages*, which run one after the other. The original's stay loaded, and the values between them
are recorded. So a trial loads only the stages that it patches, and starts at the first of those.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import onnx

from explorer.errors import ExplorerError
from explorer.evidence.harm.decibels import snr_of, worst_snr
from explorer.evidence.harm.patches import Patch, put_in
from explorer.evidence.inputs.given import Feed
from explorer.evidence.probes.excerpts import Excerpts
from explorer.evidence.reading.flow import Flow
from explorer.evidence.runner import Runner, using_up
from explorer.evidence.variants.fair import made_fair
from explorer.graph.inference.inferred import Place
from explorer.graph.proto import protos
from explorer.graph.proto.sorting import in_running_order
from explorer.graph.proto.types import onnx_dtype
from explorer.runtimes.runtime import Refused, Runtime, Unsupported
from explorer.runtimes.sandbox import NotRun
from explorer.runtimes.scratch import ModelFile

_MOST_STAGES = 24
_FEWEST_NODES = 8  # In a stage.
# Bytes of one run's recorded values. Each loaded stage keeps room for its own values, so beyond this none stays loaded.
_MOST_TO_STAY_LOADED = 2**28


class OwnErrors(NamedTuple):
    """Of patches by themselves, on the original's values."""

    snrs: dict[int, float]
    overflowing: set[int]  # These have values that stop being finite, even if their results do not show it.


class Plan:
    """Which nodes and patches each stage has, and which values pass between stages. None of `uncut` does."""

    def __init__(self, excerpts: Excerpts, patches: Sequence[Patch], uncut: Collection[str]) -> None:
        model = excerpts.whole
        self._nodes, self._reads, self._makers = excerpts.nodes, excerpts.reads, excerpts.makers
        homes = [self._homes(patch) for patch in patches]
        varying = self._varying(model, {position for each in homes for position in each})
        # For each value, the last node that needs it, in the original or in a patch.
        last_reads = {name: position for position in varying for name in self._reads[position]}
        for patch, positions in zip(patches, homes, strict=True):
            for name in patch.reads if positions else ():
                last_reads[name] = max(last_reads.get(name, 0), *positions)
        is_whole = any(patch.place.function for patch in patches)
        count = 1 if is_whole else max(1, min(_MOST_STAGES, len(patches), len(varying) // _FEWEST_NODES))
        self.stage_of = self._stages(
            varying,
            count,
            [(self._makers[n], last_reads[n]) for n in uncut if n in last_reads and n in self._makers],
        )
        self.count = max(self.stage_of.values(), default=0) + 1
        self.stages_of_patch = [
            sorted({self.stage_of[position] for position in each}) or [0] for each in homes
        ]
        self.outputs: list[list[str]] = [[] for _ in range(self.count)]
        ends = set(protos.output_names(model.graph))
        for position, stage in self.stage_of.items():
            for name in self._nodes[position].output:
                if name in ends or self.stage_of[last_reads.get(name, position)] > stage:
                    self.outputs[stage].append(name)

    def stage_making(self, name: str) -> int | None:
        """None for an input, and for what only prepares a constant."""
        return self.stage_of.get(self._makers.get(name, -1))

    def replaced_by(self, patch: Patch, stage: int) -> list[str]:
        """The original's values from what it reads to its results, as far as this stage makes them."""
        reads, found, stack = patch.reads, dict[str, None](), list(patch.results)
        while stack:
            name = stack.pop()
            if name not in found and self.stage_making(name) in range(stage, self.count):
                found[name] = None
                stack += [] if name in reads else self._reads[self._makers[name]]
        return list(found)

    def _homes(self, patch: Patch) -> list[int]:
        """The nodes of the main graph that it replaces, or lies in."""
        if patch.place.function:
            return []
        return (
            [patch.place.steps[0][0]] if patch.place.steps else [self._makers[name] for name in patch.results]
        )

    def _varying(self, model: onnx.ModelProto, patched: set[int]) -> list[int]:
        """The other nodes only prepare constants, and are copied into each stage that needs them."""
        names, ends = set(protos.input_names(model.graph)), set(protos.output_names(model.graph))
        positions = []
        for position, node in enumerate(self._nodes):
            is_kept = (
                position in patched
                or node.op_type in protos.RANDOM_OPERATORS
                or not ends.isdisjoint(node.output)
            )
            if is_kept or not names.isdisjoint(self._reads[position]):
                positions.append(position)
                names.update(node.output)
        return positions

    def _stages(self, varying: list[int], count: int, spans: Iterable[tuple[int, int]]) -> dict[int, int]:
        """No stage begins within one of the `spans`."""
        changes = [0] * (len(self._nodes) + 1)
        for first, last in spans:
            changes[first + 1] += 1
            changes[max(first, last) + 1] -= 1
        open_spans, stages, stage = list(accumulate(changes)), {}, 0
        for number, position in enumerate(varying):
            if number * count >= (stage + 1) * len(varying) and not open_spans[position]:
                stage += 1
            stages[position] = stage
        return stages


class StagedModel:
    """Call `record` for each input first. Patches are named by their positions."""

    def __init__(
        self, file: ModelFile, patches: Sequence[Patch], uncut: Collection[str], runtime: Runtime
    ) -> None:
        self._file, self._patches, self._runtime = file, patches, runtime
        model = file.skeleton
        self._excerpts = Excerpts(model)
        self.plan = Plan(self._excerpts, patches, uncut)
        self.recorded: list[Feed] = []
        self._declared = dict(self._excerpts.inputs)  # What a stage can take as an input.
        self._outputs = list(protos.output_names(model.graph))
        self._stages = {stage: names for stage, names in enumerate(self.plan.outputs) if names}
        self._loaded: dict[int, Runner] = {}
        self._needs_reference: set[int] = set()  # The original's stages that the runtime does not load.
        self._stays_loaded = True

    def record(self, feed: Feed) -> list[Any]:
        """Run the original, and keep the values between its stages. Raises `Refused`."""
        values = dict(feed)
        for stage, names in self._stages.items():
            with self._original(stage) as run:
                values.update(zip(names, map(_kept, run(values)), strict=True))
            for name in names:
                if isinstance(array := values[name], np.ndarray):
                    dtype, sizes = onnx_dtype(array.dtype), [None] * array.ndim
                    self._declared.setdefault(name, onnx.helper.make_tensor_value_info(name, dtype, sizes))
            if sum(getattr(value, "nbytes", 0) for value in values.values()) > _MOST_TO_STAY_LOADED:
                self._stays_loaded = False
                self.close()
        self.recorded.append(values)
        return [values.get(name) for name in self._outputs]

    def snr(self, chosen: Iterable[int]) -> float:
        """Of the worst output on the worst input. A model that does not load or run is broken."""
        patched = self._by_stage(chosen)
        runs = [dict(values) for values in self.recorded]
        try:
            for stage, names in self._stages.items():
                if stage not in patched and not self._has_other_inputs(stage, runs):
                    continue
                numbers = patched.get(stage)
                with self._patched(stage, names, numbers) if numbers else self._original(stage) as run:
                    for values, recorded in zip(runs, self.recorded, strict=True):
                        for name, value in zip(names, run(values), strict=True):
                            values[name] = (
                                recorded[name] if _are_equal(value, recorded[name]) else _kept(value)
                            )
        except Refused:
            return -math.inf
        pairs = zip(self.recorded, runs, strict=True)
        return worst_snr(
            (before.get(name), after.get(name)) for before, after in pairs for name in self._outputs
        )

    def own_errors(self, chosen: Iterable[int]) -> OwnErrors:
        """One run serves all patches that lie in the main graph."""
        found, overflowing = dict[int, float](), set[int]()
        in_main = (number for number in chosen if self._patches[number].place == Place())
        for stage, numbers in self._by_stage(in_main).items():
            pairs = [(number, *pair) for number in numbers for pair in self._patches[number].results.items()]
            watched = {number: self._watched(self._patches[number], stage) for number in numbers}
            names = list(dict.fromkeys(name for ours, its in watched.values() for name in (*ours, *its)))
            snrs = dict.fromkeys(numbers, math.inf)
            try:
                with self._patched(stage, names, numbers, is_beside=True) as run:
                    for values in self.recorded:
                        results = dict(zip(names, run(values), strict=True))
                        for number, name, own in pairs:
                            snrs[number] = min(snrs[number], snr_of(results[name], results[own]))
                        for number, (ours, its) in watched.items():
                            if lost := _most_not_finite(map(results.get, its)):
                                read = map(values.get, self._patches[number].reads)
                                if lost > _most_not_finite([*map(results.get, ours), *read]):
                                    overflowing.add(number)
            except Refused:  # Then only trials can tell.
                continue
            found |= {number: min(snr, found.get(number, snr)) for number, snr in snrs.items()}
        return OwnErrors(found, overflowing)

    def _watched(self, patch: Patch, stage: int) -> tuple[list[str], list[str]]:
        """The original's values and the patch's. Float16 can overflow on the way to a finite result."""
        halves = [
            info.name for info in patch.types if info.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
        ]
        replaced = self.plan.replaced_by(patch, stage) if halves else []
        return [*patch.results, *replaced], [*patch.results.values(), *halves]

    def close(self) -> None:
        while self._loaded:
            self._loaded.popitem()[1].close()

    def _by_stage(self, chosen: Iterable[int]) -> dict[int, list[int]]:
        numbers = defaultdict(list)
        for number in sorted(chosen):
            for stage in self.plan.stages_of_patch[number] if self._patches[number].results else ():
                numbers[stage].append(number)
        return dict(numbers)

    def _has_other_inputs(self, stage: int, runs: list[Feed]) -> bool:
        runner = self._loaded.get(stage)
        return any(
            value is not recorded[name] and (runner is None or runner.reads(name))
            for values, recorded in zip(runs, self.recorded, strict=True)
            for name, value in values.items()
        )

    # Loading

    @contextmanager
    def _original(self, stage: int) -> Iterator[Runner]:
        if stage not in self._loaded:
            runner = Runner(self._runtime, self._written(self._model(stage, self._stages[stage], [])))
            if runner.refusal:
                self._needs_reference.add(stage)
            self._loaded[stage] = runner.or_reference("original")
        yield self._loaded[stage]
        if not self._stays_loaded:
            self.close()

    @contextmanager
    def _patched(
        self, stage: int, outputs: list[str], numbers: list[int], *, is_beside: bool = False
    ) -> Iterator[Runner]:
        file = self._written(self._model(stage, outputs, numbers, is_beside=is_beside))
        with using_up(self._runtime, file) as runner:
            if stage in self._needs_reference or isinstance(runner.refusal, Unsupported):
                with suppress(NotRun):  # Then its refusal stands.
                    runner.or_reference("result")
            yield runner

    def _written(self, model: onnx.ModelProto) -> ModelFile:
        (fair,) = made_fair([Flow(ModelFile(self._file.path, model))])
        return self._file.variant(fair.model())

    # Writing a stage

    def _model(
        self, stage: int, outputs: list[str], numbers: list[int], *, is_beside: bool = False
    ) -> onnx.ModelProto:
        """All that these outputs need, back to the earlier stages. Patches that stand `is_beside` replace nothing."""
        patches = [self._patches[number] for number in numbers]
        by_place = defaultdict(list)
        for patch in patches:
            by_place[patch.place].append(patch)
        in_main = by_place.pop(Place(), [])
        replaced = set() if is_beside else {name for patch in in_main for name in patch.results}
        read = [name for patch in patches for name in patch.reads]
        order = self._excerpts.needed_for(
            [*outputs, *read], lambda name: name in replaced or self.plan.stage_making(name) in range(stage)
        )
        inputs = {name: info for name, info in self._declared.items() if name not in replaced}
        model = self._excerpts.model(order, inputs, outputs, read)
        if not patches:
            return model
        bodies = [(self._body(model, place, order), each) for place, each in by_place.items()]
        if is_beside:
            in_main = [patch._replace(results={}) for patch in in_main]
        put_in([*bodies, (model.graph, in_main)])
        try:
            return in_running_order(model)
        except ExplorerError as error:  # Each of two changes may read what the other makes.
            raise Refused(str(error)) from None

    def _body(self, model: onnx.ModelProto, place: Place, order: list[int]) -> protos.Body:
        if place.function:
            return place.within(protos.functions(model)[place.function])
        (position, subgraph), *deeper = place.steps
        if position not in order:  # No output needs it.
            return onnx.GraphProto()
        return Place(None, ((order.index(position), subgraph), *deeper)).within(model.graph)


def _kept(value: Any) -> Any:
    """What a runtime returns holds on to all of its memory."""
    return value.copy() if isinstance(value, np.ndarray) else value


def _most_not_finite(values: Iterable[Any]) -> int:
    """The number of such elements, in the value that has most."""
    floats = (value for value in values if isinstance(value, np.ndarray) and value.dtype.kind == "f")
    return max((int(np.count_nonzero(~np.isfinite(value))) for value in floats), default=0)


def _are_equal(one: Any, other: Any) -> bool:
    return (
        isinstance(one, np.ndarray)
        and isinstance(other, np.ndarray)
        and one.dtype == other.dtype
        and np.array_equal(one, other)
    )
