"""Drawing a pattern."""

from explorer.errors import count
from explorer.graph.proto import protos
from explorer.matching.patterns import arguments
from explorer.matching.patterns.found import constant
from explorer.matching.patterns.literals import show_literal
from explorer.matching.patterns.pieces import Call, Choice, Hole, Literal, Output, Piece, Unshared
from explorer.matching.sites.bindings import Bindings
from explorer.views.diagrams.diagram import Box, Diagram, Look


class PatternPicture:
    """Adds a pattern to a diagram: a box for each operator and each computed input, a line for each constant."""

    def __init__(self, diagram: Diagram, bindings: Bindings, marks: dict[object, list[int]]) -> None:
        self.diagram = diagram
        self._bindings = bindings
        self._marks = marks
        self._boxes: dict[Piece, int] = {}

    def draw(self, piece: Piece) -> int:
        """Returns the number of the box from which the piece's value comes."""
        if piece not in self._boxes:
            self._boxes[piece] = self._draw(piece)
        return self._boxes[piece]

    def _draw(self, piece: Piece) -> int:
        if isinstance(piece, Choice):
            number = self.draw(self._option(piece))
            if isinstance(piece, Unshared):
                self.diagram.boxes[number].lines.append(
                    f"nothing else reads {self._output_name(piece) or 'this'}"
                )
            return number
        if isinstance(piece, Output):
            return self.draw(piece.call)
        if isinstance(piece, Call):
            return self._draw_call(piece)
        return self.diagram.add(Box(_word(piece), Look.NEIGHBOUR, _remarks(piece)))

    def _draw_call(self, call: Call) -> int:
        marks = self._marks.get(call, [])
        box = Box(call.op, Look.MARKED if marks else Look.PLAIN, marks=marks)
        number = self.diagram.add(box)
        for i, argument in enumerate(call.arguments):
            piece = argument.piece
            is_weight = i > 0 and isinstance(piece, Hole) and constant(self._bindings.get(piece))
            if piece.is_data and not is_weight:
                self.diagram.arrows.append((self.draw(piece), number, self._arrow_text(piece)))
            else:
                name = arguments.locate(call.op, protos.NEWEST_OPSET, argument).name
                box.lines.append(", ".join([f"{name} = {_word(piece)}", *_remarks(piece)]))
        if call.outputs:
            box.lines.append(count(call.outputs, "output"))
        if call.is_open:
            box.lines.append("and any others")
        return number

    def _option(self, choice: Choice) -> Piece:
        return self._bindings.chosen.get(choice, choice.options[0])

    def _output_name(self, piece: Piece) -> str:
        """Which output a piece is, if its operator has several."""
        while isinstance(piece, Choice):
            piece = self._option(piece)
        return f"output {piece.index + 1}" if isinstance(piece, Output) else ""

    def _arrow_text(self, piece: Piece) -> str:
        label = "" if isinstance(piece, Hole) else piece.label  # A hole's name is on its box.
        return ": ".join(filter(None, [self._output_name(piece), label]))


def _word(piece: Piece) -> str:
    if isinstance(piece, Literal):
        return show_literal(piece)
    if isinstance(piece, Unshared):
        return piece.label or _word(piece.options[0])
    return piece.label or "any"


def _remarks(piece: Piece) -> list[str]:
    if isinstance(piece, Unshared):
        return ["unshared"]
    if piece.is_variadic:
        return ["any number"]
    return ["optional"] if isinstance(piece, Hole) and piece.is_optional else []
