"""Lets results draw themselves in a notebook, although the engine knows nothing of the views."""

from __future__ import annotations

from collections.abc import Callable

_renderers: list[Callable[[object], str]] = []


def draw_with(renderer: Callable[[object], str]) -> None:
    """The package's `__init__` calls this, as the one place that knows every layer."""
    _renderers[:] = [renderer]


def html_of(item: object) -> str:
    return _renderers[0](item)


class Drawn:
    def _repr_html_(self) -> str:
        return html_of(self)
