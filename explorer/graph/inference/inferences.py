"""Types and shapes, from sources of rising cost. They are working knowledge and never exported.

Each match asks with the least `Effort` that decides it, so what one match gets does not depend on which others
were looked at before.
"""

import logging
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple

import onnx

from explorer.graph.inference import contrib_types
from explorer.graph.inference.effort import Effort
from explorer.graph.inference.inferred import OPAQUE, Inferred, Place, infer
from explorer.graph.inference.input_shapes import InputShapes, pin_inputs
from explorer.graph.proto import protos, validity
from explorer.graph.proto.types import UNNAMED, Array, TensorType, read_type

SYMBOLIC_LIMIT = 20_000  # Nodes. onnx-shape-inference takes about a second per 2,500.


class Hint(NamedTuple):
    """The constant that a node reads at one input, or with no input given, produces."""

    place: Place
    node: int
    input: int | None
    array: Array

    def write(self, model: onnx.ModelProto) -> None:
        function = self.place.function
        body = self.place.within(protos.functions(model)[function] if function else model.graph)
        node, tensor = body.node[self.node], onnx.numpy_helper.from_array(self.array)
        if self.input is None:
            node.CopyFrom(onnx.helper.make_node("Constant", [], node.output, value=tensor))
        elif isinstance(body, onnx.GraphProto):
            node.input[self.input] = tensor.name = f"{OPAQUE} {self.place.steps} {self.node} {self.input}"
            body.initializer.append(tensor)


class Inferences:
    """A model's inferred types. Each source of them is run once, when it is first asked."""

    def __init__(
        self, skeleton: onnx.ModelProto, input_shapes: InputShapes, is_valid: bool, hints: list[Hint]
    ) -> None:
        self.input_shapes = input_shapes
        self._skeleton = skeleton
        self._is_valid = is_valid
        self._hints = hints
        self._inferred: dict[Effort, Inferred] = {}
        only_inputs = onnx.ModelProto(graph=onnx.GraphProto(input=skeleton.graph.input))
        pin_inputs(only_inputs, input_shapes)
        _name_blank_sizes(only_inputs.graph.input, count())
        self._input_names = set(protos.input_names(skeleton.graph))
        self._of_inputs = Inferred(only_inputs, Effort.FROM_INPUTS)

    def lookup(self, place: Place, name: str, effort: Effort) -> TensorType:
        if name in self._input_names and not effort and place == Place():
            return self._of_inputs.lookup(place, name)
        return (self._inferred.get(effort) or self.at(effort)).lookup(place, name)

    def at(self, effort: Effort) -> Inferred:
        if effort not in self._inferred:
            self._inferred[effort] = self._infer(effort)
        return self._inferred[effort]

    def _infer(self, effort: Effort) -> Inferred:
        if effort == Effort.FROM_INPUTS:
            return Inferred(infer(self._prepared(declared=False)), effort)
        if effort == Effort.SYMBOLIC:
            before = self.at(Effort.WITH_DECLARED)
            refined = _infer_symbolically(before.model)
            return Inferred(refined, effort) if refined else before
        before, model = self.at(Effort.FROM_INPUTS), self._prepared(declared=True)
        # Whoever declared the shapes will have taken the defaults of lists of sizes for granted.
        has_defaults = any(tensor.data_type == tensor.INT64 for tensor in self._defaults())
        if has_defaults or not before.can_learn_from(model.graph):
            model = self._prepared(declared=False)
        self._set_names_apart(model)
        return Inferred(infer(model), effort)

    def _set_names_apart(self, model: onnx.ModelProto) -> None:
        """Exporters give one name to sizes that differ, and no runtime checks it. Only the user's names stay."""
        given = {dim for dims in self.input_shapes.values() for dim in dims}
        graph = model.graph
        of_inputs = [(info.name, dim) for info in graph.input for dim in info.type.tensor_type.shape.dim]
        uses = Counter(dim.dim_param for _, dim in of_inputs)
        for number, (name, dim) in enumerate(of_inputs):
            if dim.dim_param and uses[dim.dim_param] > 1 and name not in self.input_shapes:
                dim.dim_param = f"unk__apart{number}"
        inner = [
            body for body in protos.bodies(graph) if body is not graph and isinstance(body, onnx.GraphProto)
        ]
        for body in (graph, *inner):
            for info in (*body.output, *body.value_info, *(() if body is graph else body.input)):
                for dim in info.type.tensor_type.shape.dim:
                    if dim.dim_param and dim.dim_param not in given:
                        dim.ClearField("dim_param")

    def _defaults(self) -> list[onnx.TensorProto]:
        """Initializers that say nothing of the value that a caller will pass."""
        graph = self._skeleton.graph
        inputs = {info.name for info in graph.input} if self._skeleton.ir_version >= 4 else set()
        return [tensor for tensor in graph.initializer if tensor.name in inputs]

    def _prepared(self, *, declared: bool) -> onnx.ModelProto:
        model = protos.copy(self._skeleton)
        pin_inputs(model, self.input_shapes)
        for owner in (model, *model.functions):
            owner.opset_import.add(domain=OPAQUE, version=1)  # type: ignore[attr-defined]
        for node in [] if self._is_valid else validity.invalid_nodes(model):
            node.domain = OPAQUE
        if contrib_types.DOMAIN in protos.opsets(model) or not self._is_valid:
            contrib_types.explain_contrib_operators(model)
        for hint in self._hints:
            hint.write(model)
        if defaults := {tensor.name for tensor in self._defaults()}:
            protos.remove(model.graph.initializer, lambda tensor: tensor.name in defaults)
        numbers = count()
        for body in protos.bodies(*model.functions, model.graph):  # It starts with the last.
            if not declared or isinstance(body, onnx.FunctionProto):
                del body.value_info[:]
            if isinstance(body, onnx.FunctionProto):
                continue
            _name_blank_sizes([*body.input, *body.output, *body.value_info], numbers)
            given = set(protos.given_names(body))
            for info in () if declared else body.output:
                if info.type.HasField("tensor_type") and info.name not in given:
                    info.type.tensor_type.ClearField("shape")
        return model


def _name_blank_sizes(infos: Iterable[onnx.ValueInfoProto], numbers: Iterator[int]) -> None:
    """Two unknown sizes are not equal."""
    for info in infos:
        for dim, size in zip(info.type.tensor_type.shape.dim, read_type(info.type).shape or (), strict=True):
            if size == UNNAMED:
                dim.dim_param = f"unk__given{next(numbers)}"


def _infer_symbolically(model: onnx.ModelProto) -> onnx.ModelProto | None:
    if len(model.graph.node) > SYMBOLIC_LIMIT:
        return None
    import onnx_ir as ir
    from onnx_shape_inference import infer_symbolic_shapes

    model = protos.copy(model)
    for node in protos.nodes(model.graph):
        if node.op_type in ("Loop", "Scan"):  # It takes the first iteration's sizes for those of all.
            node.domain = OPAQUE
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            refined: onnx.ModelProto = ir.to_proto(
                infer_symbolic_shapes(ir.from_proto(model), warn_on_missing=False)
            )
    except Exception:  # The package is young. Its failure leaves the shapes unknown.
        return None
    finally:
        logging.disable(level)
    del refined.functions[:]
    refined.functions.extend(model.functions)
    return refined
