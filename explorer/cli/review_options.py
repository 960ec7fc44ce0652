"""The command line's options that say what to review, and how to compare. They import nothing heavy until used."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from explorer.errors import ExplorerError
from explorer.views.options import parse_shapes

if TYPE_CHECKING:
    from explorer.review.checking import Request
    from explorer.review.review import Opset, Review

Command = Callable[..., Any]
Names = tuple[str, ...]


class ReviewOptions(NamedTuple):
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


class EvidenceOptions(NamedTuple):
    """The values of the options that say how to compare."""

    inputs: str | None
    rtol: float | None
    atol: float | None
    timeout: float

    def request(self) -> "Request":
        from explorer.evidence.tolerance import Tolerance
        from explorer.review.checking import Request

        return Request(self.inputs, Tolerance(self.rtol, self.atol), self.timeout)


def _as_one(
    name: str, kind: type[ReviewOptions | EvidenceOptions], *options: Callable[[Command], Command]
) -> Callable[[Command], Command]:
    """Give a command these options. All its values that are fields of `kind` come as one argument of this name."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gathering(**arguments: Any) -> Any:
            values = {field: arguments.pop(field) for field in kind._fields if field in arguments}
            return command(**arguments, **{name: kind(**values)})

        decorated: Command = gathering
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def _opset(_: click.Context, __: click.Parameter, text: str | None) -> "Opset | None":
    if text is None:
        return None
    if text == "auto":
        return "auto"
    if not text.isdecimal():
        raise click.BadParameter(f"{text!r} is neither a number nor 'auto'.")
    return int(text)


_input_shape = click.option(
    "--input-shape", "shapes", multiple=True, metavar="NAME=1,3,224,224", help="Sizes for an input."
)
only = click.option(
    "--rule", "only", multiple=True, metavar="NAME", help="Use only this family or rule. May be repeated."
)
optimizer = click.option(
    "--optimizer", metavar="NAME", help="Review the changes of onnxruntime, onnxslim, onnxscript or float16."
)
_target = click.option(
    "--target",
    metavar="N|RUNTIME|LIST.toml",
    help="Where the model will run: an opset, onnxruntime[:PROVIDER], openvino, tract or an operator list.",
)
_python = click.option(
    "--python", metavar="PATH", help="The interpreter of another environment that has the target's runtime."
)
inputs = click.option(
    "--inputs", metavar="FILE.npz", help="Your inputs: a .npz file, or a test_data_set folder."
)
_seconds = click.FloatRange(0, min_open=True)

evidence_options = _as_one(
    "evidence",
    EvidenceOptions,
    inputs,
    click.option("--rtol", type=float, help="Relative tolerance. The default suits each type."),
    click.option("--atol", type=float, help="Absolute tolerance. The default follows each output's size."),
    click.option("--timeout", type=_seconds, default=600, show_default=True, help="Seconds."),
)
shape_and_target_options = _as_one("options", ReviewOptions, _input_shape, _target, _python)
review_options = _as_one(
    "options",
    ReviewOptions,
    click.option("--rules", "files", multiple=True, metavar="FILE.py", help="Add the rules in this file."),
    click.option(
        "--opset",
        callback=_opset,
        metavar="N|auto",
        help="Raise the opset. auto takes the lowest that serves, up to 21 unless a target or the rule is named.",
    ),
    _input_shape,
    _target,
    _python,
    click.option("--proposal", metavar="B.onnx", help="Review the changes that lead to this model."),
    optimizer,
)
