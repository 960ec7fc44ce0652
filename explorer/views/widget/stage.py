"""The diagrams on the stage, as HTML."""

from collections import deque
from typing import NamedTuple

from markupsafe import Markup

from explorer.views.diagrams.diagram import Diagram
from explorer.views.html import render


class _Drawing(NamedTuple):
    diagrams: list[Diagram]
    opened_folds: set[str]
    html: Markup


class Stage:
    """The panes of the open tab.

    It keeps its latest drawings. A match is drawn in advance, when the user reaches it, and when its evidence arrives.
    """

    def __init__(self) -> None:
        self.opened_folds: set[str] = set()  # The keys of their boxes.
        self._latest: deque[_Drawing] = deque(maxlen=4)

    def html(self, diagrams: list[Diagram]) -> Markup:
        for drawing in self._latest:
            if drawing.diagrams == diagrams and drawing.opened_folds == self.opened_folds:
                return drawing.html
        html = Markup(render("panes.html", "panes", diagrams, self.opened_folds))
        self._latest.append(_Drawing(diagrams, set(self.opened_folds), html))
        return html
