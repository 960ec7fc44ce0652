"""Running a model a few nodes at a time, so that every value can be looked at and none has to be kept."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx

from explorer.evidence.inputs.given import Feed
from explorer.evidence.probes.excerpts import Excerpts
from explorer.evidence.runner import using_up
from explorer.evidence.variants.fair import Fair
from explorer.graph.proto.types import Array, is_foreign, numpy_dtype, onnx_dtype
from explorer.runtimes.onnx_runtime import ONNX_RUNTIME

ForcedValues = Mapping[str, Array]
_STAGE_BYTES = 2**26  # Of the values of one stage, if all were as large as the largest so far.
_FEWEST_NODES, _FIRST_NODES, _MOST_NODES = 2, 16, 128


class Stepwise:
    """The main graph of a model. A stage is a model of its own, which gives all that its nodes make."""

    def __init__(self, side: Fair) -> None:
        self.flow = side.flow
        model = side.model()
        model.ir_version = max(model.ir_version, 4)  # Before that, each weight would have to be an input.
        self._excerpts = excerpts = Excerpts(model)
        self._inputs = excerpts.inputs
        steps = [at for at, node in enumerate(excerpts.nodes) if node.op_type != "Constant"]
        self._nodes = [excerpts.nodes[at] for at in steps]
        self._last_read = {name: i for i, at in enumerate(steps) for name in excerpts.reads[at]}

    def values(self, feed: Feed, forced: ForcedValues | None = None) -> Iterator[tuple[str, Array]]:
        """Each tensor that is fed or computed, in order. Raises `Refused` or `NotRun`.

        A value of `forced` is given as it is computed, but its readers get the forced one. What is yielded holds on
        to the memory of its whole stage, so what is kept has to be copied.
        """
        forced = forced or {}
        live = {name: value for name, value in feed.items() if name in self._inputs}
        yield from ((name, value) for name, value in live.items() if isinstance(value, np.ndarray))
        start, length, largest = 0, _FIRST_NODES, max([1, *(getattr(v, "nbytes", 0) for v in live.values())])
        while start < len(self._nodes):
            length = max(_FEWEST_NODES, min(length, _MOST_NODES, _STAGE_BYTES // largest))
            end = self._end(start, length, forced)
            while (made := self._run(start, end, live)) is None:
                end = min(2 * end - start, len(self._nodes))
            live = {name: value for name, value in live.items() if self._is_read_from(end, name)}
            for name, value in made.items():
                if isinstance(value, np.ndarray):
                    largest = max(largest, value.nbytes)
                    if self._is_read_from(end, name):
                        live[name] = forced[name] if name in forced else value.copy()
                    yield name, value
            made.clear()
            start, length = end, 2 * length

    def _end(self, start: int, length: int, forced: ForcedValues) -> int:
        """A forced value ends its stage, so that its readers are in the next."""
        end = min(start + length, len(self._nodes))
        return next(
            (i + 1 for i in range(start, end) if not forced.keys().isdisjoint(self._nodes[i].output)), end
        )

    def _run(self, start: int, end: int, live: Feed) -> dict[str, Any] | None:
        """None if no stage can end here, since a later node needs what is no array of numpy's, such as a sequence."""
        names = [name for node in self._nodes[start:end] for name in node.output if name]
        outputs = list(filter(self._may_be_an_array, names))
        needed = [name for name in names if self._is_read_from(end, name)]
        if not set(needed) <= set(outputs):
            return None
        if not outputs:
            return {}
        positions = self._excerpts.needed_for(outputs, live.__contains__)
        inputs = {name: self._declared(name, value) for name, value in live.items()}
        file = self.flow.file.variant(self._excerpts.model(positions, inputs, outputs))
        with using_up(ONNX_RUNTIME, file) as runner:
            made = dict(zip(outputs, runner.or_reference("model")(live), strict=True))
        return made if all(isinstance(made[name], np.ndarray) for name in needed) else None

    def _declared(self, name: str, value: Any) -> onnx.ValueInfoProto:
        """Without sizes, with which the runtime would find fault in a branch that they never reach."""
        is_optional = name in self._inputs and self._inputs[name].type.HasField("optional_type")
        if is_optional or not isinstance(value, np.ndarray):
            return self._inputs[name]
        return onnx.helper.make_tensor_value_info(name, onnx_dtype(value.dtype), None)

    def _is_read_from(self, position: int, name: str) -> bool:
        return self._last_read.get(name, -1) >= position

    def _may_be_an_array(self, name: str) -> bool:
        """The runtime hands out no bfloat16 or 4-bit integers, and an optional would not come back in as one."""
        if name in self.flow.makers and self.flow.makers[name].op_type == "Optional":
            return False
        dtype = self.flow.type_of(name).dtype
        return not (dtype and is_foreign(numpy_dtype(dtype)))
