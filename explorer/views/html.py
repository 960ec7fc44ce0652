"""The templates, which escape everything, and the cards that results show in a notebook."""

import json
from collections.abc import Hashable, Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from jinja2.environment import TemplateModule
from jinja2.runtime import Context
from markupsafe import Markup, escape

from explorer.errors import ExplorerError, count, show_bytes
from explorer.evidence import comparison, timing
from explorer.evidence.comparison import Comparison
from explorer.evidence.harm.decibels import in_words
from explorer.evidence.tracing.trace import ErrorTrace
from explorer.graph.proto.types import show_array
from explorer.graph.storage.source import load
from explorer.review.decisions.basis import Basis, show_shapes
from explorer.review.expanding import Expanded
from explorer.review.first_difference import kept_trace
from explorer.review.index.match import Match
from explorer.review.profile import show_input_sizes, show_share
from explorer.review.review import Review
from explorer.review.why import NearMiss, NearMisses
from explorer.rulebook.catalog import Catalog
from explorer.rulebook.checks import State, asks_for_an_upgrade, asks_for_shapes
from explorer.rulebook.proposer import Proposer
from explorer.views.clearance import clearance
from explorer.views.diagrams import counterexample_pictures, pictures, plot, trace_pictures
from explorer.views.diagrams.collapsing import are_crowded, folded
from explorer.views.diagrams.diagram import Diagram, clean, data_url, side_by_side
from explorer.views.diagrams.node_picture import key_of
from explorer.views.labels import distinct_parts

STATIC = Path(__file__).parent / "static"
_CONTROLS = ("button", "steps", "undo", "dialog", "empty")


class _PlainCalls(Context):
    """Nothing that a template calls asks for its context. Jinja would find that out anew at every call."""

    def call(self, function: Any, /, *arguments: Any, _loop_vars: object = None, **named: Any) -> Any:
        return function(*arguments, **named)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("explorer.views"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.context_class = _PlainCalls
    environment.filters.update(
        count=count,
        bytes=show_bytes,
        decibels=in_words,
        shapes=show_shapes,
        number="{:,}".format,
        speed=timing.show_speed,
        gain=timing.show_gain,
        duration=timing.show_duration,
        percent=show_share,
        input_sizes=show_input_sizes,
        key_of=key_of,
        finding=comparison.finding,
        figures=comparison.figures,
        in_which_runtime=comparison.in_which_runtime,
        shapes_tried=comparison.shapes_tried,
        short=lambda text, limit=120: clean(str(text), limit),
        svg=lambda diagram, *way, **how: Markup(diagram.drawn(*way, **how)),  # It escapes its own text.
        folded=folded,
        array=lambda data: (
            f"{list(data.shape)} {show_array(data, 8)}" if isinstance(data, np.ndarray) else "a sequence"
        ),
        side_by_side=side_by_side,
        data_url=data_url,
        plot=plot.plot,
        error_plot=trace_pictures.plot,
        both_sides=trace_pictures.sides,
        worst=plot.rows,
        grids=counterexample_pictures.grids,
    )
    environment.tests.update(
        asking_for_shapes=asks_for_shapes, asking_for_an_upgrade=asks_for_an_upgrade, crowded=are_crowded
    )
    environment.globals.update(
        act=_act,
        pictures=pictures,
        kept_trace=kept_trace,
        key_of=key_of,
        clearance=clearance,
        remembered=_remembered,
        distinct_parts=lambda names: distinct_parts(tuple(names)),
        style=lambda name: Markup((STATIC / name).read_text("utf-8")),
    )
    controls = environment.get_template("controls.html").module  # Nearly every template uses them.
    environment.globals.update({name: getattr(controls, name) for name in _CONTROLS})
    return environment


def _act(action: str, fields: Mapping[str, object] | None = None) -> Markup:
    """The attributes that make a button send an action. `fields` are the arguments of its method."""
    return _attributes(action, json.dumps(fields) if fields else "{}")


@lru_cache(maxsize=256)
def _attributes(action: str, fields: str) -> Markup:
    return Markup(f'data-act="{escape(action)}" data-with="{escape(fields)}"')


@cache
def _macros(template: str) -> TemplateModule:
    return _environment().get_template(template).module


def render(template: str, macro: str, *arguments: Any) -> str:
    return str(getattr(_macros(template), macro)(*arguments))


@lru_cache(maxsize=128)
def _remembered(template: str, macro: str, *arguments: Hashable) -> Markup:
    """For a macro that every step shows again, and that depends on nothing but its arguments."""
    return Markup(render(template, macro, *arguments))


def has_macro(template: str, macro: str) -> bool:
    return hasattr(_macros(template), macro)


def rule_diagrams(rule: Proposer) -> list[Diagram]:
    """The rule at work on its example model, or else the bare pattern."""
    try:
        matches = Review(load(rule.example()), Catalog.showing(rule), Basis()).in_state(None, State.READY)
    except ExplorerError:
        matches = []
    return pictures.of_match(matches[-1]) if matches else [pictures.pattern(rule, "Pattern")]


def card(item: object) -> str:
    """How a result or a rule shows as the output of a cell."""
    if isinstance(item, Proposer):
        return render("cards.html", "rule", item, rule_diagrams(item))
    if isinstance(item, Expanded):
        return render("cards.html", "expanded", item)
    kinds = {
        Match: "match",
        NearMiss: "near_miss",
        NearMisses: "near_misses",
        Comparison: "comparison",
        ErrorTrace: "trace",
    }
    return render("cards.html", kinds[type(item)], item)
