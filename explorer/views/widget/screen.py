"""The whole explorer: its controllers, their actions, and the HTML of each area."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from explorer.errors import ExplorerError
from explorer.review.redeciding import use_target
from explorer.review.review import Review
from explorer.rulebook.targets.runtime_target import RuntimeTarget
from explorer.rulebook.targets.target import newest_opset
from explorer.runtimes.known import installed_runtimes
from explorer.views.diagrams.diagram import side_by_side
from explorer.views.html import has_macro, render
from explorer.views.widget.action import Actions, Controller, action
from explorer.views.widget.desk import Desk, Dialog, Host
from explorer.views.widget.dialogs.budgeting import Budgeting
from explorer.views.widget.dialogs.choosing_a_list import A_LIST, ChoosingAList, ask_for_a_list
from explorer.views.widget.dialogs.opening import Opening
from explorer.views.widget.dialogs.proposing import Proposing
from explorer.views.widget.dialogs.resuming import Resuming
from explorer.views.widget.dialogs.saving import Saving
from explorer.views.widget.dialogs.taking_back import TakingBack
from explorer.views.widget.folds import Folds
from explorer.views.widget.tabs import TABS
from explorer.views.widget.tabs.tab import Tab

_LOWEST_OFFERED = 11  # Where many tool chains for NPUs stop.
TAB_AREAS = ("tools", "side", "intro", "stage", "evidence", "foot")
AREAS = ("header", *TAB_AREAS, "dialog", "banner")


@cache
def _opsets_around(opset: int) -> dict[str, str]:
    return {str(n): f"opset {n}" for n in range(min(opset, _LOWEST_OFFERED), max(opset, newest_opset()) + 1)}


class Screen(Controller):
    """The tabs and dialogs of one review, around their shared desk. It knows nothing of the browser."""

    name = "screen"

    def __init__(self, review: Review, host: Host) -> None:
        desk = Desk(review, host)
        super().__init__(desk)
        self.tabs = {tab.name: tab(desk) for tab in TABS}
        self.tab_titles = tuple((tab.name, tab.title) for tab in TABS if not tab.under)
        self.resuming = Resuming(desk)
        dialogs = [
            self.resuming,
            Opening(desk),
            ChoosingAList(desk),
            Proposing(desk),
            Budgeting(desk),
            Saving(desk),
            TakingBack(desk),
        ]
        self.actions = Actions([self, Folds(desk), *self.tabs.values(), *dialogs])

    @property
    def tab(self) -> Tab:
        return self.tabs[self.desk.tab]

    def perform(self, name: str, fields: Mapping[str, Any]) -> None:
        self.actions.perform(name, fields)

    def settle(self) -> None:
        """Catch up with whatever has happened to the review."""
        for tab in self.tabs.values():
            tab.keep_up()
        self.desk.cursor.settle()
        self.desk.finding = self.tab.finding
        self.desk.challenges.take_up_new_rules()

    @action
    def open_tab(self, tab: str) -> None:
        if tab not in self.tabs:
            raise ExplorerError(f"There is no tab {tab!r}; choose from {', '.join(self.tabs)}.")
        self.desk.dialog = None
        if tab != self.desk.tab:
            self.desk.tab = tab
            self.tab.enter(self.desk.finding)

    @property
    def targets(self) -> tuple[tuple[str, str], ...]:
        """The choices of the header's list, each with its title."""
        opset, chosen = self.review.original_opset, str(self.review.target or "")
        others = {text: target.title for text, target in self._runtimes_named_so_far.items()}
        targets = {"": "its own opset"} | installed_runtimes() | others | _opsets_around(opset)
        targets.setdefault(chosen, f"opset {chosen}" if chosen.isdecimal() else chosen)
        return (*targets.items(), (A_LIST, "an operator list…"))

    @property
    def _runtimes_named_so_far(self) -> dict[str, RuntimeTarget]:
        """Those on a provider or in another environment, of which only the user can know."""
        targets = [*(step.start_basis.target for step in self.review.history.done), self.review.target]
        runtimes = (target for target in targets if isinstance(target, RuntimeTarget))
        return {str(target): target for target in runtimes if str(target) not in installed_runtimes()}

    @action
    def use_target(self, target: str) -> None:
        if target == A_LIST:
            ask_for_a_list(self.desk)
        elif named := self._runtimes_named_so_far.get(target):
            self.desk.tell(use_target(self.review, named.name, named.python or None))
        else:
            self.desk.tell(use_target(self.review, target or None))

    @action
    def come_back(self) -> None:
        self.desk.host.come_back()

    @action
    def help(self) -> None:
        self.desk.dialog = Dialog("screen.html", "help")

    @action
    def close(self) -> None:
        self.desk.dialog = None

    def html(self, area: str) -> str:
        if area in TAB_AREAS:
            template = f"{self.tab.name}.html"
            return render(template, area, self.tab) if has_macro(template, area) else ""
        if area == "dialog":
            dialog = self.desk.dialog
            return render(dialog.template, dialog.macro, self.desk, dialog.about) if dialog else ""
        return render("screen.html", area, self)

    def still(self) -> str:
        """The diagrams on screen as one picture, which a saved notebook can show without a kernel."""
        found = self.desk.finding
        if found is None:
            return side_by_side([], f"{self.review.source.name}: no matches")
        return side_by_side(self.tab.diagrams(), f"{found.proposer.about.title} at {found.place}")
