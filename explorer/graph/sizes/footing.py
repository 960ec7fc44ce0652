"""What a size may rest on."""

from enum import IntEnum

from explorer.graph.inference.effort import Effort


class Footing(IntEnum):
    """Each adds to the one before it. None takes a dimension's name for proof, unless the user gave that name."""

    PROVED = 0  # The graph and the user's input shapes. It holds in every run, also if a size is 0 or 1.
    NOT_EMPTY = 1  # The caller's inputs are not empty. A cache may be, and so may what the model computes.
    DECLARED = 2  # The shapes that the model declares, and onnx's inference where that may be wrong.
    SYMBOLIC = 3  # The package onnx-shape-inference, which takes seconds.


EFFORTS = {
    Footing.PROVED: Effort.FROM_INPUTS,
    Footing.NOT_EMPTY: Effort.FROM_INPUTS,
    Footing.DECLARED: Effort.WITH_DECLARED,
    Footing.SYMBOLIC: Effort.SYMBOLIC,
}
