"""The outline of a specimen: one spelling of a pattern as steps, with a blank for each leaf."""

from collections.abc import Sequence
from random import Random

import numpy as np

from explorer.graph.proto.types import TensorType
from explorer.matching.patterns.pieces import Call, Choice, Example, Holding, Hole, Literal, Output, Piece
from explorer.rulebook.specimens.blanks import Blank
from explorer.rulebook.specimens.specimen import Invalid, NodeSketch, Supply, key_at
from explorer.words import take_name


class Outline:
    """`loyalty` is how likely a hole is to take the rule's own example."""

    def __init__(self, results: Sequence[Piece], random: Random, loyalty: float) -> None:
        self.steps: list[NodeSketch] = []
        self.blanks: dict[str, Blank] = {}
        self._random = random
        self._loyalty = loyalty
        self._names: dict[
            Piece, list[str]
        ] = {}  # Several for a variadic hole, and none for what is left out.
        self._outputs: dict[Call, tuple[str, ...]] = {}
        self._taken: set[str] = set()
        self._omissions = random.choice([0, 0.3, 0.7])
        self.results = tuple(dict.fromkeys(name for result in results for name in self._values(result, "")))

    def _values(self, piece: Piece, key: str) -> list[str]:
        if piece not in self._names:
            self._names[piece] = self._new_values(piece, key)
        return self._names[piece]

    def _new_values(self, piece: Piece, key: str) -> list[str]:
        if isinstance(piece, Choice):
            return self._values(self._random.choice(piece.options), key)
        if isinstance(piece, Output):
            return [self._step(piece.call)[piece.index]]
        if isinstance(piece, Call):
            return [self._step(piece)[0]]
        if isinstance(piece, Literal):
            if piece.value is None:
                return []
            return [self._leaf(key, Blank(np.asarray(piece.value), supply=Supply.CONSTANT, is_literal=True))]
        if not isinstance(piece, Hole):
            raise Invalid("the pattern holds a part of a model")
        if piece.is_optional and self._random.random() < self._omissions:
            return []
        stem = piece.label.strip("_") or key
        if self._random.random() < self._loyalty:
            return [name for example in piece.examples() for name in self._example(example, stem)]
        supply = None if piece.is_data else Supply.CONSTANT
        count = self._random.randint(0, 3) if piece.is_variadic else 1
        blank = Blank(supply=supply, is_single=piece.role is Holding.SETTING)
        return [self._leaf(stem, blank) for _ in range(count)]

    def _example(self, example: Example, stem: str) -> list[str]:
        if isinstance(example, Piece):
            return self._values(example, stem)
        if isinstance(example, TensorType):
            shape = tuple(size if isinstance(size, int) else 2 for size in example.shape or ())
            return [self._leaf(stem, Blank(shape=shape, supply=Supply.INPUT))]
        return [self._leaf(stem, Blank(example, example.shape, Supply.CONSTANT))]

    def _step(self, call: Call) -> tuple[str, ...]:
        if call not in self._outputs:
            arguments, position = dict[str, str](), 0
            for piece, given_position, keyword in call.arguments:
                names = self._values(piece, keyword or key_at(call.op, position))
                if given_position is None:
                    arguments |= dict.fromkeys([keyword] if names else [], "".join(names[:1]))
                    continue
                arguments |= {key_at(call.op, position + i): name for i, name in enumerate(names)}
                position += len(names) if piece.is_variadic else 1
            label = "" if call.label == "pattern" else call.label.strip("_")
            stem = label or call.op.rpartition(".")[2].lower()
            self._outputs[call] = tuple(take_name(self._taken, stem) for _ in range(call.outputs or 1))
            self.steps.append(NodeSketch(call.op, arguments, self._outputs[call], call.is_open))
        return self._outputs[call]

    def _leaf(self, stem: str, blank: Blank) -> str:
        name = take_name(self._taken, stem if stem.isidentifier() else "operand")
        self.blanks[name] = blank
        return name
