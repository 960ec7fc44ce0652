"""Choosing the example model that a rule shows."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import onnx

from explorer.errors import ExplorerError
from explorer.graph.graph import Node, Scope, Value
from explorer.graph.indexing import build_graph
from explorer.graph.proto import protos
from explorer.graph.proto.types import Array, TensorType
from explorer.graph.region import Region
from explorer.graph.small_model import Declarations
from explorer.graph.storage.constant_data import Constant
from explorer.graph.storage.weights import Weights
from explorer.matching.build import Builder, lowest_opset, operators
from explorer.matching.patterns.pieces import Argument, Call, Choice, Given, Hole, Output, Piece, Unshared
from explorer.rulebook.checks import Assessment, Outcome, State
from explorer.rulebook.specimens.climbing import TAKEN, climb
from explorer.rulebook.specimens.generator import Generator
from explorer.rulebook.specimens.specimen import Invalid
from explorer.rulebook.targets.opset_targets import own_opset

Assess = Callable[[Node], Assessment | None]
_OPSET = 21  # Unless the rule needs a later one.


def taken_example(
    written: Callable[[], onnx.ModelProto] | None,
    generator: Generator,
    assess: Assess,
    progress: Callable[[onnx.ModelProto], float] = lambda model: 0,
) -> onnx.ModelProto | None:
    """The one that the holes describe, if the rule takes that. Otherwise a generated one that it takes.

    `progress` says how far a rule's own check gets, where the assessment cannot.
    """

    def assessed(model: onnx.ModelProto) -> list[Assessment]:
        found = list(filter(None, map(assess, _main_scope(protos.copy(model)).in_order())))
        for each in (each for each in found if not each.failed):
            each.results.append(own_opset(allows_other_domains=True).check(each))
        return found

    def rate(model: onnx.ModelProto) -> float:
        found = assessed(model)
        if any(each.state is not State.BLOCKED for each in found):
            return TAKEN
        passed = (sum(result.outcome is Outcome.PASSED for result in each.results) for each in found)
        return progress(model) + max(passed, default=0) + bool(found)

    with suppress(ExplorerError):
        if written and rate(model := written()) == TAKEN:
            return model
    specimen = climb(generator, rate)
    if specimen is None:
        return None
    model = specimen.to_model()
    with suppress(Invalid):
        return replace(
            specimen, opset=max([specimen.opset, *(each.opset for each in assessed(model))])
        ).to_model()
    return model


class _Filler:
    """Turns a pattern into a formula that can be built: its first spelling, with every hole filled."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.inputs: list[Value] = []
        self.filled: dict[Piece, list[Piece]] = {}  # One piece for each, except for a variadic hole.

    def fill(self, piece: Piece) -> list[Piece]:
        if piece not in self.filled:
            self.filled[piece] = self._fill(piece)
        return self.filled[piece]

    def _fill(self, piece: Piece) -> list[Piece]:
        if isinstance(piece, Hole):
            return [
                self.fill(example)[0] if isinstance(example, Piece) else Given(self._stand_in(example))
                for example in piece.examples()
            ]
        if isinstance(piece, Choice):
            return self.fill(piece.options[0])
        if isinstance(piece, Output):
            (call,) = self.fill(piece.call)
            assert isinstance(call, Call)
            return [Output(call, piece.index)]
        if isinstance(piece, Call):
            return [Call(piece.op, self._arguments(piece), outputs=piece.outputs)]
        return [piece]

    def _arguments(self, call: Call) -> list[Argument]:
        filled: list[Argument] = []
        for argument in call.arguments:
            for piece in self.fill(argument.piece):
                position = None if argument.position is None else len(filled)
                filled.append(Argument(piece, position, argument.keyword))
        return filled

    def _stand_in(self, example: Array | TensorType) -> Value | Constant:
        if not isinstance(example, TensorType):
            return Constant.of(example)
        value = Value("", self.scope)
        value.made_type = example
        self.inputs.append(value)
        return value


def example(
    name: str, pattern: Piece, parts: Sequence[Piece], lowest: int, assess: Assess
) -> onnx.ModelProto:
    """Its outputs are the pattern's result and any further results of the replacement."""
    opset = lowest_opset(operators([pattern]), max(lowest, _OPSET))
    imports = [onnx.helper.make_opsetid("", opset)]
    empty = onnx.helper.make_model_gen_version(onnx.GraphProto(name=name), opset_imports=imports)
    builder = Builder(_main_scope(empty), opset, Value.type)
    filler = _Filler(builder.scope)
    (formula,) = filler.fill(pattern)
    result = builder.result(formula, 0)
    if builder.objection:
        raise ExplorerError(f"{name} has no example model, as {builder.objection}; give its holes example=.")
    _name_values(result, filler.inputs, builder.nodes, _labels(parts, filler, builder))

    for node in builder.nodes:
        _wire(node)

    def type_of(value: Value) -> TensorType:
        """What onnx cannot infer, such as the result of another domain's operator, is taken to be like the input."""
        is_unknown = value.type().shape is None and filler.inputs
        return (filler.inputs[0] if is_unknown else value).type()

    def with_results(results: list[Value]) -> onnx.ModelProto:
        model = Region(builder.nodes, results).to_model(Declarations(filler.inputs, (), type_of))
        model.graph.name = name
        return model

    made = {value.name: value for node in builder.nodes for value in node.outputs}
    further = _further_results(assess, with_results([result]))
    return with_results([made[name] for name in dict.fromkeys([result.name, *further])])


def _wire(node: Node) -> None:
    """The builder's nodes share protos that have no names, and no data of a long constant."""
    proto = node.own_proto()
    if not proto.attribute and (weight := node.outputs[0].constant):
        proto.attribute.append(
            onnx.helper.make_attribute("value", onnx.numpy_helper.from_array(weight.array))
        )
    proto.input.extend(value.name if value else "" for value in node.inputs)
    proto.output.extend(value.name for value in node.outputs)


def _main_scope(model: onnx.ModelProto) -> Scope:
    return build_graph(model, Weights(model, None), {}).main


def _labels(parts: Sequence[Piece], filler: _Filler, builder: Builder) -> dict[Value | Constant | None, str]:
    """The name that the rule's class gives to each input, constant and computed value of the example."""
    # An output that the pattern does not read may still have a name.
    outputs = [piece for piece in parts if isinstance(piece, Output) and piece.call in filler.filled]
    labels: dict[Value | Constant | None, str] = {}
    for piece in [*filler.filled, *outputs]:
        is_spelling = isinstance(piece, Choice) and not isinstance(piece, Unshared)
        if piece.label in ("", "_", "pattern") or is_spelling:
            continue
        for filled in filler.fill(piece):
            labels.setdefault(
                filled.found if isinstance(filled, Given) else builder.value(filled), piece.label
            )
    return labels


def _name_values(
    result: Value, inputs: list[Value], nodes: list[Node], labels: dict[Value | Constant | None, str]
) -> None:
    """A value is named for its part of the pattern, or else for its operator."""
    labels[result] = "y"
    made = [value for node in nodes for value in node.outputs]
    taken = set[str]()
    for i, value in enumerate([result, *inputs, *made]):
        if not value.name:
            usual = value.producer.op.lower() if value.producer else "x"
            name = labels.get(value.constant or value, usual)
            value.name = f"{name}_{i}" if name in taken else name
            taken.add(value.name)


def _further_results(assess: Assess, model: onnx.ModelProto) -> list[str]:
    """Only running the replacement tells which other values it defines anew."""
    root = _main_scope(model).values["y"].producer
    assessment = assess(root) if root else None
    return [value.name for value in assessment.further_results] if assessment else []
