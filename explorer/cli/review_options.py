"""The command line's options that say what to review. Nothing heavy is imported until a review is opened."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from explorer.errors import ExplorerError
from explorer.views.options import parse_shapes

if TYPE_CHECKING:
    from explorer.review.review import Opset, Review

Command = Callable[..., Any]
Names = tuple[str, ...]


@dataclass(frozen=True)
class ReviewOptions:
    """The values of those options, and the review that they describe."""

    files: Names = ()  # Of rules.
    only: Names = ()
    opset: "Opset | None" = None
    shapes: Names = ()
    target: str | None = None
    python: str | None = None
    proposal: str | None = None
    optimizer: str | None = None

    @property
    def has_proposal(self) -> bool:
        return self.proposal is not None or self.optimizer is not None

    def review(self, model: str) -> "Review":
        from explorer.graph.storage.source import load
        from explorer.review.decisions.basis import Basis
        from explorer.review.review import Review
        from explorer.rulebook.catalog import INSTALLED, Catalog
        from explorer.rulebook.targets.choosing import target_of

        installed = [] if self.has_proposal and not self.only else [INSTALLED]
        rules = Catalog().extended([*installed, *map(Path, self.files)])
        review = Review(
            load(Path(model)), rules, Basis(target_of(self.target, self.python), parse_shapes(self.shapes))
        )
        if self.has_proposal:
            from explorer.cli.terminal import showing_progress
            from explorer.review.proposing import begin_with

            with showing_progress("Reading the proposal") as progress:
                begin_with(
                    review, None if self.proposal is None else Path(self.proposal), self.optimizer, progress
                )
        if self.only:
            review.narrow_to(self.only)
        if self.opset is not None:
            review.upgrade(self.opset)
        return review

    def decided(
        self, model: str, recipe: str | None, accept: "Callable[[Review], int] | None" = None
    ) -> "tuple[Review, list[str]]":
        """With the recipe's decisions, or else with every match accepted, or those that `accept` takes.

        Also returns notes on the recipe.
        """
        if recipe and (self.only or self.opset):
            raise ExplorerError("A recipe holds its own rules and opset; leave out --rule and --opset.")
        review = self.review(model)
        if recipe:
            from explorer.review.keeping.restoring import replay_recipe

            return review, list(replay_recipe(review, recipe).notes)
        while (accept(review) if accept else review.accept_all()) and self.opset == "auto":
            review.upgrade("auto")  # An accepted match may enable one that waits.
        return review, []

    def arguments(self) -> dict[str, object]:
        """The same choices, for `explore`."""
        return {
            "rules": [*([] if self.has_proposal else ["all"]), *self.files] if self.files else None,
            "opset": self.opset,
            "input_shapes": parse_shapes(self.shapes),
            "target": self.target,
            "python": self.python,
            "proposal": self.proposal,
            "optimizer": self.optimizer,
        }


def _opset(_: click.Context, __: click.Parameter, text: str | None) -> "Opset | None":
    if text is None:
        return None
    if text == "auto":
        return "auto"
    if not text.isdecimal():
        raise click.BadParameter(f"{text!r} is neither a number nor 'auto'.")
    return int(text)


input_shape = click.option(
    "--input-shape", "shapes", multiple=True, metavar="NAME=1,3,224,224", help="Sizes for an input."
)
only = click.option(
    "--rule", "only", multiple=True, metavar="NAME", help="Use only this family or rule. May be repeated."
)
optimizer = click.option(
    "--optimizer", metavar="NAME", help="Review the changes of onnxruntime, onnxslim, onnxscript or float16."
)
target = click.option(
    "--target",
    metavar="N|RUNTIME|LIST.toml",
    help="Where the model will run: an opset, onnxruntime[:PROVIDER], openvino, tract or an operator list.",
)
python = click.option(
    "--python", metavar="PATH", help="The interpreter of another environment that has the target's runtime."
)
_OPTIONS = [
    click.option("--rules", "files", multiple=True, metavar="FILE.py", help="Add the rules in this file."),
    click.option(
        "--opset",
        callback=_opset,
        metavar="N|auto",
        help="Raise the opset. auto takes the lowest that serves, up to 21 unless a target or the rule is named.",
    ),
    input_shape,
    target,
    python,
    click.option("--proposal", metavar="B.onnx", help="Review the changes that lead to this model."),
    optimizer,
]


def review_options(command: Command) -> Command:
    """Give a command the options that every review has. It gets them as one argument, `options`."""

    @wraps(command)
    def with_options(**arguments: Any) -> Any:
        names = [field.name for field in fields(ReviewOptions) if field.name in arguments]
        options = ReviewOptions(**{name: arguments.pop(name) for name in names})
        return command(options=options, **arguments)

    decorated: Command = with_options
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
