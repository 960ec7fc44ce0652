"""The diagrams on the stage, as HTML."""

from collections import deque

from markupsafe import Markup

from explorer.views.diagrams.diagram import Diagram
from explorer.views.html import render


class Stage:
    """The panes of the open tab.

    It keeps its latest drawings. A match is drawn in advance, when the user reaches it, and when its evidence arrives.
    """

    def __init__(self) -> None:
        self.opened_folds: set[str] = set()  # The keys of their boxes.
        self._latest: deque[tuple[list[Diagram], set[str], Markup]] = deque(maxlen=4)

    def html(self, diagrams: list[Diagram]) -> Markup:
        for drawn, opened_folds, html in self._latest:
            if drawn == diagrams and opened_folds == self.opened_folds:
                return html
        html = Markup(render("panes.html", "panes", diagrams, self.opened_folds))
        self._latest.append((diagrams, set(self.opened_folds), html))
        return html
