"""How a button reaches Python. The browser sends `CONTROLLER.METHOD`, and the method's arguments by name."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, ClassVar, TypeVar

from pydantic import ValidationError, validate_call

from explorer.views.widget.desk import Desk

Method = TypeVar("Method", bound=Callable[..., None])
_DECLARED: dict[object, Callable[..., None]] = {}  # Each action, and the same with its arguments checked.


def action(method: Method) -> Method:
    """Let the browser call a method of a `Controller`. What it sends is converted to the annotated types."""
    _DECLARED[method] = validate_call(method)
    return method


class Controller:
    """A piece of the explorer with a state and actions of its own, such as a tab."""

    name: ClassVar[str]

    def __init__(self, desk: Desk) -> None:
        self.desk = desk
        self.review = desk.review


class JobController(Controller):
    """One that runs a job in the background, and only one at a time."""

    is_working = False

    def start_job(self, work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                work()
            finally:
                self.is_working = False

        if not self.is_working:
            self.is_working = True
            self.desk.host.in_background(run)


class BadAction(Exception):
    """A template or a script asks for something that no controller declares."""


class Actions:
    """The declared actions of some controllers, by their full names."""

    def __init__(self, controllers: Iterable[Controller]) -> None:
        self.by_name: dict[str, Callable[..., None]] = {}
        for controller in controllers:
            for name, member in vars(type(controller)).items():
                if callable(member) and member in _DECLARED:
                    self.by_name[f"{controller.name}.{name}"] = partial(_DECLARED[member], controller)

    def perform(self, name: str, fields: Mapping[str, Any]) -> None:
        if name not in self.by_name:
            raise BadAction(f"there is no action {name!r}")
        try:
            self.by_name[name](**fields)
        except ValidationError as error:
            first = error.errors()[0]
            raise BadAction(f"{name} got a wrong {first['loc'][0]!r}: {first['msg']}") from None
