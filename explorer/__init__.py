"""See, trust and debug ONNX graph rewrites, one match at a time.

Names load on first use, so that `rewrite-explorer --help` does not wait for onnx.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from explorer import display as _display


def _card(item: object) -> str:
    html: str = import_module("explorer.views.html").card(item)
    return html


_display.draw_with(_card)

if TYPE_CHECKING:
    from explorer.api.challenging import challenge as challenge
    from explorer.api.session import Session as Session
    from explorer.errors import ExplorerError as ExplorerError
    from explorer.errors import Unknown as Unknown
    from explorer.graph.sizes.footing import Footing as Footing
    from explorer.matching.authoring.any_node import AnyNode as AnyNode
    from explorer.matching.authoring.computed import computed as computed
    from explorer.matching.authoring.formulas import mean as mean
    from explorer.matching.authoring.formulas import product_of as product_of
    from explorer.matching.authoring.formulas import rsqrt as rsqrt
    from explorer.matching.authoring.formulas import see_through as see_through
    from explorer.matching.authoring.formulas import square as square
    from explorer.matching.authoring.formulas import sum_of as sum_of
    from explorer.matching.authoring.holes import Axes as Axes
    from explorer.matching.authoring.holes import Const as Const
    from explorer.matching.authoring.holes import Ints as Ints
    from explorer.matching.authoring.holes import Scalar as Scalar
    from explorer.matching.authoring.holes import Tensor as Tensor
    from explorer.matching.authoring.holes import Tensors as Tensors
    from explorer.matching.authoring.language import Expr as Expr
    from explorer.matching.authoring.language import Operand as Operand
    from explorer.matching.authoring.language import evaluated as evaluated
    from explorer.matching.authoring.language import near as near
    from explorer.matching.authoring.language import op as op
    from explorer.matching.authoring.language import unshared as unshared
    from explorer.matching.sites.shape import surely as surely
    from explorer.rulebook.conditions import require as require
    from explorer.rulebook.rule import Rule as Rule
    from explorer.views.widget.explore import explore as explore
else:
    _HOMES = {
        "explore": "views.widget.explore",
        "Session": "api.session",
        "challenge": "api.challenging",
        "computed": "matching.authoring.computed",
        **dict.fromkeys(["ExplorerError", "Unknown"], "errors"),
        "AnyNode": "matching.authoring.any_node",
        "Footing": "graph.sizes.footing",
        "surely": "matching.sites.shape",
        "Rule": "rulebook.rule",
        "require": "rulebook.conditions",
        **dict.fromkeys(["Axes", "Const", "Ints", "Scalar", "Tensor", "Tensors"], "matching.authoring.holes"),
        **dict.fromkeys(
            ["mean", "product_of", "rsqrt", "see_through", "square", "sum_of"], "matching.authoring.formulas"
        ),
        **dict.fromkeys(
            ["Expr", "Operand", "evaluated", "near", "op", "unshared"],
            "matching.authoring.language",
        ),
    }
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'explorer' has no attribute {name!r}")
        return globals().setdefault(name, getattr(import_module(f"explorer.{_HOMES[name]}"), name))

    def __dir__() -> list[str]:
        return __all__
