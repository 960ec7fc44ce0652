"""How hard to try at inferring types."""

from enum import IntEnum


class Effort(IntEnum):
    """In order of rising cost. Only in the first does a name that the model gives to two sizes make them alike."""

    FROM_INPUTS = 0  # onnx's inference from the model's inputs alone.
    WITH_DECLARED = 1  # Also the shapes that the model declares for other values.
    SYMBOLIC = 2  # onnx-shape-inference on top of the declared shapes. It calculates with named sizes.
