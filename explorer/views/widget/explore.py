"""`explore`, and the widget that it returns."""

import json
from typing import Any, Literal
from uuid import uuid4

import anywidget
import traitlets
from IPython.display import display

from explorer.api.session import Session
from explorer.changes.optimizers import Optimizer
from explorer.demo import demo_model
from explorer.errors import ExplorerError
from explorer.graph.inference.input_shapes import InputShapes
from explorer.graph.storage.source import ModelLike
from explorer.paths import PathLike
from explorer.views.html import STATIC
from explorer.views.widget.driver import Driver


def explore(
    model: ModelLike | Session | None = None,
    rules: object = None,
    opset: int | Literal["auto"] | None = None,
    input_shapes: InputShapes | None = None,
    *,
    target: int | PathLike | None = None,
    python: PathLike | None = None,
    proposal: ModelLike | None = None,
    optimizer: Optimizer | None = None,
) -> "Explorer":
    """Review a model's rewrites in a notebook. Without a model, a demo. The arguments are those of `Session`."""
    choices: dict[str, Any] = {
        "target": target,
        "python": python,
        "proposal": proposal,
        "optimizer": optimizer,
    }
    if not isinstance(model, Session):
        model = Session(demo_model() if model is None else model, rules, opset, input_shapes, **choices)
    elif any(given is not None for given in (rules, opset, input_shapes, *choices.values())):
        raise ExplorerError(
            "A Session has its own rules, opset, shapes, target and proposal; pass them to Session() instead."
        )
    return Explorer(model)


def _read(*names: str) -> str:
    return "\n".join((STATIC / name).read_text("utf-8") for name in names)


def _script() -> str:
    """The one module that anywidget takes: `loader.js`, called with the text of all the modules."""
    sources = json.dumps({path.name: _read(path.name) for path in sorted(STATIC.glob("*.js"))})
    return f'{_read("loader.js")}\nexport default (await importFromText("widget.js", {sources})).default;'


class Explorer(anywidget.AnyWidget):
    """`session` is the review on screen. What is decided through it shows at once."""

    _esm = _script()
    _css = _read("cards.css", "widget.css", "panes.css", "map.css", "curve.css")
    _areas = traitlets.Dict().tag(sync=True)
    _busy = traitlets.Unicode().tag(sync=True)
    _fills_window = traitlets.Bool().tag(sync=True)
    _id = traitlets.Unicode().tag(sync=True)  # anywidget does not tell a script which widget it serves.

    def __init__(self, session: Session) -> None:
        model_id = uuid4().hex
        super().__init__(model_id=model_id, _id=model_id)
        self._driver = Driver(self, session)
        self.on_msg(lambda _, message, __: self._driver.handle(message))

    @property
    def session(self) -> Session:
        return self._driver.session

    def _open_as_launched(self) -> None:
        """On the overview, and in the whole window. The launcher has the kernel call this."""
        self.set_trait("_fills_window", True)
        self._driver.handle({"act": "screen.open_tab", "with": {"tab": "overview"}})

    def __repr__(self) -> str:
        return f"<Explorer of {self._driver.screen.review.source.name}>"

    def _ipython_display_(self) -> None:
        # Without a kernel JupyterLab shows no other form of a widget's output, so the still is an output of its
        # own. The style sheet hides it while the widget lives.
        data, metadata = self._repr_mimebundle_() or ({}, {})
        display(data, metadata=metadata, raw=True)  # type: ignore[no-untyped-call]
        self._driver.show_still(display)
