"""How hard to try at inferring shapes."""

from enum import IntEnum


class Effort(IntEnum):
    """In order of rising cost."""

    FROM_INPUTS = 0  # onnx's inference from the model's inputs alone.
    WITH_DECLARED = 1  # Also the shapes that the model declares for other values.
    TRACED = 2  # Our own trace of the sizes (tracing.py), where it knows the rank.
    SYMBOLIC = 3  # onnx-shape-inference on top of the declared shapes. It calculates with named sizes.
