"""Lets results draw themselves in a notebook, without the engine loading the views."""


class Drawn:
    def _repr_html_(self) -> str:
        from explorer.views.html import card

        return card(self)
