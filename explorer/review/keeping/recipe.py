"""A review as JSON. A recipe names rules and files, and never holds or imports code."""

import json
from collections.abc import Iterable
from typing import Annotated

from pydantic import Field, ValidationError

from explorer.errors import ExplorerError, brief
from explorer.paths import PathLike, user_path
from explorer.review.decisions.entries import Entry, Strict
from explorer.rulebook.targets.operator_list import Abilities

FORMAT = "onnx-rewrite-explorer recipe"
VERSION = 3
MAX_BYTES = 64 * 2**20

ShapesEntry = dict[str, list[int | str]]


class ProposalEntry(Strict):
    """With neither a `model` nor an `optimizer`, the user has to give the proposal again."""

    name: str = ""
    model: str = ""  # A path, from the recipe's folder or from the model's.
    bytes: int = 0  # Of that file.
    optimizer: str = ""
    input_shapes: ShapesEntry = Field(default_factory=dict)  # That the optimiser was given.
    digest: str = ""
    original: str = ""  # The digest of the model that was reviewed against it.
    cut_as_version_2: bool = False  # So in a review that began before version 3.


class InputsEntry(Strict):
    """Without a `path`, they were arrays in memory."""

    path: str = ""
    digest: str = ""


class ListEntry(Strict):
    """All that the target's file said, since that may move or change."""

    opset: Annotated[int, Field(ge=1)]
    operators: list[str] | None = None
    without: list[str] | None = None
    types: list[str] | None = None
    ir_version: int | None = None

    @classmethod
    def of(cls, abilities: Abilities) -> "ListEntry":
        said = vars(abilities).items()
        return cls.model_validate({key: sorted(it) if isinstance(it, frozenset) else it for key, it in said})

    def abilities(self) -> Abilities:
        lists = (self.operators, self.without, self.types)
        operators, without, types = (None if names is None else frozenset(names) for names in lists)
        return Abilities(self.opset, operators, without, types, self.ir_version)


class Head(Strict):
    """All of a recipe but its decisions."""

    format: str = FORMAT
    version: int = VERSION
    model: str = ""
    target: int | str | None = None
    python: str = ""  # That has the target's runtime. It is run only if the user names it too.
    operator_list: ListEntry | None = None
    input_shapes: ShapesEntry = Field(default_factory=dict)
    proposal: ProposalEntry | None = None
    rtol: float | None = None
    atol: float | None = None
    inputs: InputsEntry | None = None

    def text_with(self, decision_lines: Iterable[str]) -> str:
        fields = {"format": FORMAT, "version": self.version}
        fields |= self.model_dump(exclude={"decisions"}, exclude_defaults=True)
        head = [f"  {_json(key)}: {_json(value)}," for key, value in fields.items()]
        lines = ",\n".join(decision_lines)
        return "\n".join(["{", *head, '  "decisions": [', *filter(None, [lines]), "  ]", "}", ""])


class Recipe(Head):
    """A recipe as it is read from a file."""

    decisions: list[Annotated[Entry, Field(discriminator="action")]]

    def text(self) -> str:
        return self.text_with(map(line_of, self.decisions))


def line_of(entry: Entry) -> str:
    """Each decision has a line of its own, so that a diff of two recipes reads well."""
    unset = {
        name
        for name in ("writes", "keeps_identity", "beyond_target", "by_root")
        if not getattr(entry, name, None)
    }
    return "    " + _json(entry.model_dump(exclude=unset))


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _each_key_once(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(fields := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(
            f"the key {next(k for k in fields if keys.count(k) > 1)!r} stands twice in one object"
        )
    return fields


def load(path: PathLike) -> Recipe:
    name = f"The recipe {str(path)!r}"
    try:
        with user_path(path).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ExplorerError(
                f"{name} is larger than the limit of {MAX_BYTES >> 20} MB; is it the right file?"
            )
        fields = json.loads(data, object_pairs_hook=_each_key_once)
    except OSError as error:
        raise ExplorerError(f"{name} cannot be read ({error.strerror}); check the path.") from None
    except UnicodeDecodeError:
        raise ExplorerError(f"{name} is not UTF-8 text; save it again as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise ExplorerError(f"{name} is not valid JSON ({brief(error)}); mend it or save it again.") from None
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise ExplorerError(f'{name} lacks "format": "{FORMAT}"; name a file that save_recipe wrote.')
    if (version := fields.get("version")) not in range(1, VERSION + 1):
        advice = (
            "upgrade onnx-rewrite-explorer" if isinstance(version, int) and version > VERSION else "mend it"
        )
        raise ExplorerError(f"{name} has version {brief(repr(version), 20)}, not 1 to {VERSION}; {advice}.")
    try:
        return Recipe.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        place = " ".join(str(part + 1) if isinstance(part, int) else part for part in first["loc"])
        raise ExplorerError(
            f"{name} is wrong at {brief(place)} ({brief(first['msg'])}); mend it there."
        ) from None
