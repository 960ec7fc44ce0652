"""Pieces for rules about transformers, whose exporters compute most sizes at run time."""

import numpy as np

from explorer import Tensor, Unknown


def integers(*example: int) -> Tensor:
    """A list of sizes, axes or bounds, which may be constant or computed."""
    return Tensor(example=np.array(example, np.int64))


def is_known_to_be(sizes: object, wanted: object) -> bool:
    """For a choice between two right replacements, of which the longer serves where a size is not known."""
    try:
        return sizes == wanted
    except Unknown:
        return False
