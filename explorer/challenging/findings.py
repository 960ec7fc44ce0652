"""What a challenge has found."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from explorer.errors import count
from explorer.graph.edit.export import write_small_model
from explorer.graph.proto import protos
from explorer.graph.proto.types import Array
from explorer.paths import PathLike
from explorer.words import Word

_AT_THE_SITE = "models=[SITE], inputs=inputs, seconds=0"


class Failure(Word):
    """How a rule goes wrong. Each ends the sentence "Without it: …"."""

    NUMBERS = "wrong numbers"
    TYPE = "wrong shape or type"
    INVALID = "does not load or run"
    RAISES = "the rule raises"
    LOOPS = "the rule never ends"


class Judgement(Word):
    """Of a rule. That it holds means that nothing was found, and is no proof."""

    HOLDS = "holds"
    FAILS = "fails"
    NOT_TRIED = "not tried"


@dataclass(frozen=True, eq=False, repr=False)
class Counterexample:
    """The smallest site that was found at which a rule is wrong."""

    fault: Failure
    reason: str  # What goes wrong there.
    separation: str  # A sentence on the one thing in which it differs from a site that agrees.
    inputs: dict[str, Array]
    expected: Array | None  # The output that differs, if one does.
    actual: Array | None
    _site: onnx.ModelProto
    result: onnx.ModelProto | None
    _rule: str  # How a test would refer to it.
    culprits: tuple[str, ...] = ()  # The values that the separation names.
    elements: tuple[int, ...] = ()  # Those that differ, as flat indices.
    is_fatal: bool = False  # Whether it crashes a process, or gets it stuck.

    def __repr__(self) -> str:
        return f"{self.reason}. {self.separation}".strip()

    def to_proto(self) -> onnx.ModelProto:
        return protos.copy(self._site)

    def to_text(self) -> str:
        """In ONNX's text syntax."""
        model = self.to_proto()
        del model.graph.value_info[:]
        return onnx.printer.to_text(model)

    def save(self, path: PathLike) -> None:
        """As text if the name ends in .onnxtxt."""
        write_small_model(path, self._site, ())

    def to_test(self) -> str:
        """The source of a test that fails until the rule is right at this site, or leaves it alone."""
        return _test(self, "", f"(outcome,) = challenge({self._rule}, {_AT_THE_SITE})")


def standalone_test(found: Counterexample, rule: str, sources: Sequence[str]) -> str:
    """It needs no import of the rule. `sources` are names, and paths of files from the test's own folder."""
    listed = [f"Path(__file__).parent / {each!r}" if each.endswith(".py") else repr(each) for each in sources]
    return _test(
        found,
        "from pathlib import Path\n\n" if any(each.endswith(".py") for each in sources) else "",
        f"rules = [{', '.join(listed)}]",
        f"outcomes = challenge(rules, {_AT_THE_SITE})",
        f"(outcome,) = [each for each in outcomes if each.rule == {rule!r}]",
    )


def _test(found: Counterexample, imports: str, *steps: str) -> str:
    inputs = [f"    {name!r}: {_source(array)}," for name, array in found.inputs.items()]
    lines = ["inputs = {", *inputs, "}"] if inputs else ["inputs = {}"]
    body = "".join(f"    {line}\n" for line in [*lines, *steps, 'assert outcome.verdict != "fails", outcome'])
    text = found.to_text().strip().replace("\\", "\\\\").replace('"""', r"\"\"\"")
    return (
        f"{imports}import numpy as np\n\nfrom explorer import challenge\n\n"
        f'SITE = """\n{text}\n"""\n\n\n'
        f"def test_the_counterexample_is_mended():\n{body}"
    )


def _source(array: Array) -> str:
    if not array.size:
        return f"np.zeros({array.shape}, {array.dtype.name!r})"
    words = np.array2string(array, separator=", ", threshold=array.size, floatmode="unique")
    numbers = " ".join(words.split()).replace("nan", "np.nan").replace("inf", "np.inf")
    return f"np.array({numbers}, {array.dtype.name!r})"


@dataclass(frozen=True, eq=False, repr=False)
class Challenge:
    """How one rule has fared."""

    rule: str
    verdict: Judgement
    sites: int = 0  # At which it applied, and the original was valid and ran.
    varied: tuple[str, ...] = ()  # What differed among those.
    counterexample: Counterexample | None = None
    note: str = ""  # Why it was not tried, or that the search was cut short.
    seconds: float = 0  # Of CPU time.
    at_first_site: Judgement = Judgement.NOT_TRIED  # Of the given models.

    def __repr__(self) -> str:
        tried = count(self.sites, "site")
        said = {
            Judgement.HOLDS: f"holds at {tried}.",
            Judgement.FAILS: f"fails after {tried}. {self.counterexample!r}",
            Judgement.NOT_TRIED: "was not tried.",
        }
        return f"{self.rule} {said[self.verdict]} {self.note}".strip()
