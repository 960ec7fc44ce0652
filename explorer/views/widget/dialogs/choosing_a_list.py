"""Choosing the file of an operator list as the target."""

from pathlib import Path
from typing import NamedTuple

from explorer.review.redeciding import use_target
from explorer.rulebook.targets.operator_list import OperatorList
from explorer.views.options import parse_path
from explorer.views.widget.action import Controller, action
from explorer.views.widget.desk import Desk, Dialog

A_LIST = "list"  # The choice in the header that leads here.
_MOST_OFFERED = 8
_OF_OTHER_TOOLS = {"pyproject.toml", "ruff.toml", "uv.toml", "pixi.toml", "Cargo.toml"}


class Prefill(NamedTuple):
    """What the dialog starts with."""

    present: str  # The path of the list that is the target now, to read it again.
    nearby: list[Path]


def ask_for_a_list(desk: Desk) -> None:
    target, model = desk.review.target, desk.review.source.path
    folders = {folder.resolve(): folder for folder in [*([model.parent] if model else []), Path()]}
    files = [file for folder in folders.values() for file in sorted(folder.glob("[!.]*.toml"))]
    nearby = [file for file in files if file.name not in _OF_OTHER_TOOLS][:_MOST_OFFERED]
    present = str(target.path or target) if isinstance(target, OperatorList) else ""
    desk.dialog = Dialog("target.html", "choose_a_list", Prefill(present, nearby))


class ChoosingAList(Controller):
    """The dialog stays open if the file has a mistake, so that the user can mend it and try again."""

    name = "lists"

    @action
    def use(self, path: str) -> None:
        self.desk.tell(use_target(self.review, Path(parse_path(path))))
        self.desk.tab = "overview"  # It says what is in the way.
