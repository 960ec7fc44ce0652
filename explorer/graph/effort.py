"""How hard to try at inferring shapes."""

from enum import IntEnum


class Effort(IntEnum):
    """In order of rising cost. Each builds on the one before."""

    FROM_INPUTS = 0  # onnx's inference from the model's inputs alone.
    WITH_DECLARED = 1  # Also the shapes that the model declares for other values.
    SYMBOLIC = 2  # Also onnx-shape-inference, which calculates with named sizes.
