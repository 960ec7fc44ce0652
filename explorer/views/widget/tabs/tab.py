"""What every tab has."""

from typing import ClassVar

from explorer.review.index.match import Finding, Match
from explorer.review.why import NearMiss
from explorer.views.diagrams import pictures
from explorer.views.diagrams.diagram import Diagram
from explorer.views.widget.action import Controller


class Tab(Controller):
    """Its template is `templates/NAME.html`, with a macro for each area that it fills."""

    title: ClassVar[str]
    under = ""  # The name of the tab that leads to it, if the header does not list it.

    def enter(self, finding: Finding | None) -> None:
        """The user comes from another tab, which showed `finding`."""

    def keep_up(self) -> None:
        """The review may have changed. This is called whether or not the tab is open."""

    @property
    def finding(self) -> Finding | None:
        """The site that the tab is about. Saving a site and the next tab start from it."""
        return self.desk.cursor.match

    def diagrams(self) -> list[Diagram]:
        finding = self.finding
        if isinstance(finding, NearMiss):
            return pictures.of_near_miss(finding)
        return pictures.of_match(finding) if isinstance(finding, Match) else []

    def stage_ahead(self) -> str:
        """The stage after the next step, which the browser shows without waiting for the kernel."""
        return ""


class DetourTab(Tab):
    """It keeps the site that the user came from and hands it on, so that they can return to it."""

    _finding: Finding | None = None

    def enter(self, finding: Finding | None) -> None:
        self._finding = finding

    @property
    def finding(self) -> Finding | None:
        return self._finding
