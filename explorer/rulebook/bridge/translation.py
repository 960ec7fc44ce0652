"""An onnxscript pattern as the pieces of our own language."""

from typing import Any, NamedTuple

from onnxscript.rewriter import _pattern_ir as theirs

from explorer.graph.proto import protos
from explorer.matching.authoring.holes import Const, Tensor
from explorer.matching.authoring.language import piece_of
from explorer.matching.patterns.pieces import Argument, Call, Choice, Literal, Output, Piece, calls_in


class Untranslatable(Exception):
    """The message completes "The pattern …"."""


class Translation(NamedTuple):
    """Their pattern in our language. It is more lenient than theirs, as about the order of an Add's operands."""

    piece: Piece
    results: list[Piece]  # `piece` is one of them.
    start: Call  # Where their matcher starts: at the first result, even if the pattern goes on from there.
    originals: dict[Call, Any]  # Their pattern for each node.


def translate(pattern: Any) -> Translation:
    translator = _Translator()
    results = [translator.value(output) for output in pattern.outputs]
    originals = {call: node for node, call in translator.calls.items()}
    for result in results:
        if len(calls_in(result)) == len(originals):  # All other results arise on the way to this one.
            return Translation(result, results, translator.calls[pattern.output_nodes[0]], originals)
    raise Untranslatable("ends in more than one node")


def results_of(pattern: Any) -> list[Piece]:
    """Also of a pattern that ends in several nodes."""
    return list(map(_Translator().value, pattern.outputs))


class _Translator:
    """Remembers what it has translated, since a part that occurs twice has to be one piece."""

    def __init__(self) -> None:
        self.calls: dict[Any, Call] = {}
        self._values: dict[Any, Piece] = {}
        self._holes: dict[str, Piece] = {}

    def value(self, value: Any) -> Piece:
        if value is None:
            return Literal(None)
        if isinstance(value, theirs.AnyValue):  # One object, which may be another value in each place.
            return piece_of(Tensor(default=None))
        if value not in self._values:
            self._values[value] = self._new_value(value)
        return self._values[value]

    def _new_value(self, value: Any) -> Piece:
        if isinstance(value, theirs.Constant):
            return Literal(value.value, value._rel_tol)
        if isinstance(value, theirs.NodeOutputPattern):
            call = self._call(value.producer())
            return Output(call, value.output_index) if call.outputs else call
        if isinstance(value, theirs.BacktrackingOr):
            return Choice([self.value(option) for option in value._values])
        if isinstance(value, theirs.OpIdDispatchOr):
            return Choice([self.value(option) for _, option in value._op_to_pattern.values()])
        return self._hole(Tensor, value)

    def _call(self, node: Any) -> Call:
        if node in self.calls:
            return self.calls[node]
        if node.op_identifier() is None:
            raise Untranslatable("leaves an operator or its domain open")
        domain, op_type, _ = node.op_identifier()
        arguments = [Argument(self.value(value), position) for position, value in enumerate(node.inputs)]
        arguments += [Argument(self._attribute(item), None, name) for name, item in node.attributes.items()]
        self.calls[node] = Call(
            protos.join_op(domain, op_type),
            arguments,
            is_open=node.allow_other_attributes or node.allow_other_inputs,
            outputs=len(node.outputs) if len(node.outputs) > 1 else None,
        )
        return self.calls[node]

    def _attribute(self, attribute: Any) -> Piece:
        if isinstance(attribute, theirs.AttrConstantPattern):
            return Literal(attribute._value)
        return self._hole(Const, attribute)

    def _hole(self, kind: type[Tensor] | type[Const], variable: Any) -> Piece:
        piece = piece_of(kind(default=None) if variable.can_match_none else kind())
        if not variable.name:
            return piece
        piece.label = variable.name
        return self._holes.setdefault(variable.name, piece)
