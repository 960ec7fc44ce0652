"""Timing a whole model in the sandbox: node by node, or beside a rewritten one."""

import re
import statistics
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import onnx

from explorer.evidence.inputs.free_dimensions import InputSizes
from explorer.evidence.inputs.given import Feed
from explorer.evidence.inputs.trials import Trials, shapes_of
from explorer.evidence.reading.flow import Flow
from explorer.evidence.runner import not_run_if_refused
from explorer.evidence.timing import Timing, race, summarize
from explorer.graph.proto import protos
from explorer.runtimes.guests.guest_runtime import seconds_of_a_run
from explorer.runtimes.runtime import Executable, Mode, Runtime
from explorer.runtimes.scratch import ModelFile

# Each node is named by its number, which most kernels that are fused from it keep in their names.
_NUMBER = re.compile(r"node(\d+)node")
_INNER_NUMBER = re.compile(r"inner(\d+)inner")  # Of a node in a subgraph or a function.
_FEWEST_RUNS, _MOST_RUNS = 3, 10
_SECONDS = 1.0
_PROFILED_SECONDS = 4.0  # On a busy machine it takes many runs until each node has had an undisturbed one.
_RACE_SECONDS = 3.0
_SMALLEST_GAIN = 1.05
_WORTH_A_SESSION = 0.04  # Of the time of the named nodes.


InnerName = tuple[
    protos.FunctionKey | None, str
]  # The function that holds a node, if any, and its first output.


class Times(NamedTuple):
    """Of one model, in the session that a runtime's users get."""

    run_seconds: float
    by_output: dict[
        str, float
    ]  # Seconds for each node of the main graph, by its first output. They add up to a run.
    inner: dict[InnerName, float]  # For the nodes of subgraphs and functions. They are part of the others.
    shapes: InputSizes  # Of the inputs.


class _Kernels(NamedTuple):
    """The seconds that a profiler has reported."""

    by_number: dict[int, float]  # For the nodes of the main graph.
    inner: dict[InnerName, float]
    unnamed: float  # Those that belong to no node of the main graph.


@dataclass(frozen=True)
class Stopwatch:
    """Its methods raise `NotRun`. The user has `promised` the shapes of some inputs, and `given` some values."""

    model: ModelFile
    runtime: Runtime
    given: Feed
    promised: Collection[str]

    def times(self) -> Times:
        mode = self.runtime.modes[-1]
        feed, run_seconds = self._feed_and_its_seconds(mode)
        seconds, inner, unnamed = self._kernels(mode, feed, _PROFILED_SECONDS)
        if unnamed:
            seconds |= self._shared_out(unnamed, seconds, feed)
        scale = run_seconds / (sum(seconds.values()) or 1)  # The profiler adds time of its own.
        nodes = self.model.skeleton.graph.node
        return Times(
            run_seconds,
            {_first_output(nodes[number]): each * scale for number, each in seconds.items()},
            {name: each * scale for name, each in inner.items()},
            shapes_of(feed),
        )

    def against(self, rewritten: ModelFile) -> Timing:
        mode = self.runtime.modes[-1]
        before, after = self._load(self.model, mode), self._load(rewritten, mode)
        feed = self._feed(before)
        with self._explaining_refusal():
            self._run(after, feed)
            seconds = race(partial(self._time, before, feed), partial(self._time, after, feed), _RACE_SECONDS)
        sizes = protos.count_nodes(self.model.skeleton), protos.count_nodes(rewritten.skeleton)
        return summarize(mode, *seconds, sizes, _SMALLEST_GAIN)

    def _load(self, model: ModelFile, mode: Mode, *, profile: bool = False) -> Executable:
        with self._explaining_refusal():
            return self.runtime.load(model.path, mode, profile=profile)

    @property
    def _outputs(self) -> list[str]:
        return list(protos.output_names(self.model.skeleton.graph))

    def _run(self, executable: Executable, feed: Feed) -> list[Any]:
        return executable.run(self._outputs, feed)

    def _time(self, executable: Executable, feed: Feed) -> float:
        return seconds_of_a_run(executable, self._outputs, feed)

    def _explaining_refusal(self) -> AbstractContextManager[None]:
        return not_run_if_refused(f"{self.runtime.name} refuses the model")

    def _feed(self, executable: Executable) -> Feed:
        trials = Trials.of_one(Flow(self.model), partial(self._run, executable), self.promised)
        return trials.typical(self.given).feed

    def _feed_and_its_seconds(self, mode: Mode) -> tuple[Feed, float]:
        """Profiling slows a run, so this has a session of its own."""
        Trials.of_one(Flow(self.model), lambda feed: [], self.promised).refuse_huge(self.given)
        executable = self._load(self.model, mode)
        feed = self._feed(executable)
        return feed, min(self._repeatedly(executable, feed, _SECONDS))

    def _repeatedly(self, executable: Executable, feed: Feed, patience: float) -> list[float]:
        """The seconds of each run."""
        seconds: list[float] = []
        while len(seconds) < _FEWEST_RUNS or (len(seconds) < _MOST_RUNS and sum(seconds) < patience):
            with self._explaining_refusal():
                seconds.append(self._time(executable, feed))
        return seconds

    def _kernels(self, mode: Mode, feed: Feed, patience: float) -> _Kernels:
        skeleton = protos.copy(self.model.skeleton)
        inner_names = _number_the_nodes(skeleton)
        executable = self._load(self.model.variant(skeleton), mode, profile=True)
        self._repeatedly(executable, feed, patience)
        by_number, inner, unnamed = defaultdict[int, float](float), defaultdict[InnerName, float](float), 0.0
        for kernel in executable.node_seconds():
            if found := _NUMBER.search(kernel.name):
                by_number[int(found[1])] += kernel.seconds
            elif found := _INNER_NUMBER.search(kernel.name):
                function, _ = name = inner_names[int(found[1])]
                inner[name] += kernel.seconds
                if function:  # An If or a Loop has a time that includes its nodes', but a call has none.
                    unnamed += kernel.seconds
            else:
                unnamed += kernel.seconds
        return _Kernels(by_number, inner, unnamed)

    def _shared_out(self, unnamed: float, named: Mapping[int, float], feed: Feed) -> dict[int, float]:
        """Such kernels were fused from nodes that have gone. Each gets a share by what it takes unfused.

        Finding that out means loading the model once more, so a little time is shared evenly.
        """
        gone = [number for number in self._working_on_data() if number not in named]
        modes = self.runtime.modes
        is_worth_it = len(modes) > 1 and len(gone) > 1 and unnamed > _WORTH_A_SESSION * sum(named.values())
        alone = self._kernels(modes[0], feed, _SECONDS).by_number if is_worth_it else {}
        # A call of a function has no time of its own even then.
        usual = statistics.fmean(alone.values()) if alone else 1.0
        weights = {number: alone.get(number, usual) + 1e-9 for number in gone}
        total = sum(weights.values())
        return {number: unnamed * weight / total for number, weight in weights.items()}

    def _working_on_data(self) -> list[int]:
        """The other nodes read only constants and sizes, so an optimiser may have worked them out for good."""
        graph = self.model.skeleton.graph
        data = {info.name for info in graph.input} - {tensor.name for tensor in graph.initializer}
        numbers = []
        for number, node in enumerate(graph.node):
            reads_data = not data.isdisjoint(node.input) or any(protos.subgraphs(node))
            if reads_data and node.op_type not in protos.MEASURING:
                data.update(filter(None, node.output))
                numbers.append(number)
        return numbers


def _number_the_nodes(model: onnx.ModelProto) -> list[InnerName]:
    """Returns what each inner number stands for."""
    inner = [
        (key, node) for key, function in protos.functions(model).items() for node in protos.nodes(function)
    ]
    subgraphs = [body for node in model.graph.node for _, body in protos.subgraphs(node)]
    names = list[InnerName]()
    for function, node in [*inner, *((None, node) for node in protos.nodes(*subgraphs))]:
        node.name = f"inner{len(names)}inner"
        names.append((function, _first_output(node)))
    for number, node in enumerate(model.graph.node):
        node.name = f"node{number}node"
    return names


def _first_output(node: onnx.NodeProto) -> str:
    return next(filter(None, node.output), "")
