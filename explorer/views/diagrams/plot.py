"""The picture of a comparison that differs."""

from base64 import b64encode
from io import BytesIO
from typing import TYPE_CHECKING

import numpy as np

from explorer.evidence.comparison import Comparison

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_POINTS = 4000


def plot(result: Comparison) -> str | None:
    """Both outputs and their difference, as a data URL. An elementwise site is plotted against its input."""
    from matplotlib.figure import Figure

    if result.before is None or result.after is None or result.elements is None:
        return None
    if result.before.dtype.kind in "OSUc":
        return None
    size = result.before.size
    shown = np.union1d(result.elements[: _POINTS // 2], np.arange(0, size, max(1, 2 * size // _POINTS)))
    alike = [a for a in (result.inputs or {}).values() if getattr(a, "shape", None) == result.before.shape]
    against_input = len(alike) == 1 and alike[0].dtype.kind == "f"
    x = alike[0].ravel()[shown].astype(float) if against_input else shown
    before, after = (array.ravel()[shown].astype(float) for array in (result.before, result.after))
    wrong = np.isin(shown, result.elements)
    figure = Figure(figsize=(7, 2.1), layout="constrained")
    values, errors = figure.subplots(1, 2)
    with np.errstate(all="ignore"):
        values.plot(x, before, "o", color="#4f79d1", markersize=4, fillstyle="none", label="before")
        values.plot(x, after, "x", color="#d98e04", markersize=3, label="after")
        errors.plot(x[~wrong], (after - before)[~wrong], ".", color="#a9b0ba", label="within tolerance")
        errors.plot(x[wrong], (after - before)[wrong], "x", color="#d1434f", markersize=4, label="differs")
        for axes, name in ((values, "output"), (errors, "after − before")):
            axes.set(xlabel="input" if against_input else "element", ylabel=name)
            axes.legend(fontsize=7)
        return png_url(figure)


def png_url(figure: "Figure") -> str:
    figure.savefig(image := BytesIO(), format="png", dpi=150)
    return "data:image/png;base64," + b64encode(image.getvalue()).decode()


def rows(result: Comparison, limit: int = 5) -> list[tuple[list[int], str, str]]:
    """The worst elements: index, before and after."""
    if result.before is None or result.after is None or result.elements is None:
        return []
    before, after = result.before, result.after
    return [
        (
            [int(i) for i in np.unravel_index(flat, before.shape)],
            str(before.flat[flat]),
            str(after.flat[flat]),
        )
        for flat in result.elements[:limit]
    ]
