"""Patterns for one node of any operator. They go by what is known of its result, which no formula can say."""

from enum import Enum, auto

from explorer.matching.authoring.language import Expr, Operand, Part, piece_of
from explorer.matching.patterns.pieces import Choice, Piece


class Quality(Enum):
    ON_CONSTANTS = auto()
    KNOWN_SIZES = auto()
    REPEATED = auto()
    REPEATED_SIZES = auto()


class NodeWith(Choice):
    """Any node with a quality. Its one option is not matched: it only makes the rule's example model."""

    def __init__(self, quality: Quality, example: Piece) -> None:
        super().__init__([example])
        self.quality = quality


class AnyNode:
    """Each method gives a whole pattern. `example` is a formula that holds such a node, for the example model.

    Random operators, those for quantising, other domains and nodes with subgraphs never match. A rule with such a
    pattern has no near misses.
    """

    @staticmethod
    def on_constants(*, example: Expr) -> Part[Operand]:
        """Arithmetic, a Cast or a rearrangement, all of whose inputs are constants. See `evaluated`."""
        return Part(NodeWith(Quality.ON_CONSTANTS, piece_of(example)))

    @staticmethod
    def with_known_sizes(*, example: Expr) -> Part[Operand]:
        """A step in a computation on shapes whose result is the same in every run. See `evaluated`."""
        return Part(NodeWith(Quality.KNOWN_SIZES, piece_of(example)))

    @staticmethod
    def repeated(*, example: Expr) -> Part[Operand]:
        """A node with the operator, attributes and inputs of an earlier one. See `Operand.twins`."""
        return Part(NodeWith(Quality.REPEATED, piece_of(example)))

    @staticmethod
    def with_repeated_sizes(*, example: Expr) -> Part[Operand]:
        """A step in a computation on shapes whose result an earlier node has too. See `Operand.twins`."""
        return Part(NodeWith(Quality.REPEATED_SIZES, piece_of(example)))
