"""One site's original against its result, on the inputs that a match's evidence would try first."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx

from explorer.challenging import edits
from explorer.evidence.inputs.given import Feed
from explorer.evidence.inputs.sampler import Flavour, Sampler
from explorer.evidence.inputs.variations import Variations
from explorer.evidence.reading.aims import Aims
from explorer.evidence.reading.contrast import Contrast
from explorer.evidence.reading.flow import Flow
from explorer.evidence.runner import Runner, using_up
from explorer.evidence.tolerance import Mismatch, Tolerance, errors_between, typical_size
from explorer.evidence.variants.halves import round_halves
from explorer.evidence.variants.nudges import ROUNDING_OPERATORS, add_factors, nudged
from explorer.evidence.verdict.judge import output_where_defined
from explorer.graph.proto.types import Array
from explorer.rulebook.specimens.specimen import Leaf, Specimen, Supply

_DRAWS = 32  # A difference of nearly equal numbers takes only a few values, so many draws give the same.
_NOISE_FACTOR = 8  # A rewrite rounds otherwise at more places than are nudged.
_DROWNED = 0.05  # Where a rounding step moves the original by this share of its size, it has no value.
_TAME = 20  # Numbers up to this size overflow nothing, so a result that is not finite is meant.
_PRODUCTS = frozenset({"Mul", "MatMul", "Gemm", "Conv", "ConvTranspose"})
_JUMPS = frozenset(
    {"Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal", "IsInf"}
    | {"Floor", "Ceil", "Round", "Sign", "Mod", "ThresholdedRelu", "Shrink", "Hardmax"}
)


class Duel:
    """The specimen's shapes stay, since the search varies those with the specimen."""

    def __init__(self, specimen: Specimen, before: Runner, after: Runner) -> None:
        self.specimen, self.before, self.after = specimen, before, after
        self._contrast = Contrast(Flow(before.model), Flow(after.model))

    def feeds(self) -> Iterator[Feed]:
        """The same for the same specimen. The first is its own, so that a counterexample stays one."""
        yield (own := self.specimen.feed())
        sampler = Sampler(self._contrast.flows[0], Aims(self._contrast))
        variations = Variations(sampler, own, ())
        defaults = {
            name: np.nan_to_num(self.specimen.leaves[name].array, posinf=_TAME, neginf=-_TAME)
            for name in self.specimen.inputs()
            if name not in own
        }
        searches = [variations.other_defaults(defaults), variations.aimed(), variations.usual(wide=True)]
        searches += [Variations(sampler, own, own.keys() - {name}).not_finite() for name in own]
        yield from (trial.feed for search in searches for trial in search)

    def mismatch(self, feed: Feed, expected: Any, actual: Any) -> Mismatch | None:
        expected, actual = np.asarray(expected), np.asarray(actual)
        if _content(expected) == _content(actual):
            return None
        are_alike = (expected.dtype, expected.shape) == (actual.dtype, actual.shape)
        if are_alike and expected.dtype.kind == "f" and not np.isfinite(expected).all():
            actual = self._where_defined(feed, expected, actual)
        return self._measured(feed, expected, actual)

    def differ(self, feed: Feed, expected: Any, actual: Any) -> bool:
        """Beyond the tolerance, be there an excuse or not."""
        expected, actual = np.asarray(expected), np.asarray(actual)
        return _content(expected) != _content(actual) and self._measured(feed, expected, actual) is not None

    def _measured(self, feed: Feed, expected: Array, actual: Array) -> Mismatch | None:
        fed = max(map(_largest, feed.values()), default=0)
        return Tolerance().measure(expected, actual, len(self.specimen.steps), min(fed, 1)).mismatch

    def _where_defined(self, feed: Feed, expected: Array, actual: Array) -> Any:
        """Where the original may have overflowed, the result may be anything.

        A NaN may spread as in the evidence, and be infinite instead: whether infinities meet depends on the order.
        """
        if any(array.dtype == np.float16 or _largest(array) > _TAME for array in self._floats(feed)):
            actual = np.where(np.isfinite(expected), actual, expected)
        actual = np.where(np.isnan(expected) & np.isinf(actual), expected, actual)
        return output_where_defined(Flavour.NOT_FINITE, expected, actual)

    def _floats(self, feed: Feed) -> list[Array]:
        given = [feed.get(name, self.specimen.leaves[name].array) for name in self.specimen.tensors()]
        return [array for array in given if array.dtype.kind == "f"]

    def is_rounding(self, feed: Feed, output: int, mismatch: Mismatch) -> bool:
        """Whether the original overflows, or moves as far, when its floats move by a rounding step.

        Its halves are rounded then, as hardware does. Raises `Refused` if that cannot be measured.
        """
        expected, actual = mismatch.before, mismatch.after
        assert expected is not None
        assert actual is not None
        if expected.dtype.kind != "f" or self._contrast.flows[0].operators & _JUMPS:
            return False
        if expected.dtype == np.float16 and self._scores_overflow(feed):
            return True
        errors, noise = np.abs(actual.astype(float) - expected), np.zeros(expected.shape)
        drowning = _DROWNED * max(typical_size(expected), 1)
        for outputs, has_infinite_product in self._nudged_runs(feed):
            if has_infinite_product and all(np.isfinite(array).all() for array in self._floats(feed)):
                return True  # An overflow also spoils what is finite again after it.
            noise = np.maximum(noise, errors_between(outputs[output].astype(float), expected))
            if ((errors <= _NOISE_FACTOR * noise) | (noise > drowning)).ravel()[mismatch.elements].all():
                return True
        return False

    def _scores_overflow(self, feed: Feed) -> bool:
        """Whether a query times a key can pass the end of float16, inside an Attention, where no run shows it."""
        leaves = self.specimen.leaves
        for step in self.specimen.steps:
            names = [step.arguments.get(name, "") for name in ("Q", "K", "scale")]
            if step.op == "Attention" and leaves.keys() >= set(names[:2]):
                factors = [feed.get(name, leaves[name].array) for name in names if name in leaves]
                if math.prod(map(_largest, factors)) > float(np.finfo(np.float16).max):
                    return True
        return False

    def _nudged_runs(self, feed: Feed) -> Iterator[tuple[list[Any], bool]]:
        """The outputs, and whether a product is infinite.

        Each element moves by itself: of the inputs, of the constants, and of each result that rounds.
        """
        (specimen, floats), flow = _with_each_float_fed(self.specimen, feed), self._contrast.flows[0]
        model, types = specimen.to_model(), specimen.types()
        results = [step.outputs[0] for step in specimen.steps if step.op in ROUNDING_OPERATORS]
        shapes = {
            name: tuple(n if isinstance(n, int) else 1 for n in types[name].shape or ()) for name in results
        }
        floats |= add_factors(model, flow, shapes)
        round_halves(model, flow)
        names = [info.name for info in model.graph.output]
        products = [step.outputs[0] for step in specimen.steps if step.op in _PRODUCTS]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in products if name not in names)
        with using_up(self.before.runtime, flow.file.variant(model)) as runner:
            for draw in range(_DRAWS):
                outputs = runner(feed | nudged(floats, {}, draw, spares_counts=False))
                yield outputs, any(np.isinf(outputs[runner.outputs.index(name)]).any() for name in products)


def _with_each_float_fed(specimen: Specimen, feed: Feed) -> tuple[Specimen, Feed]:
    """One that is read twice becomes two inputs, or moving it could cancel out. An exponent stays as it is."""
    arrays = {name: feed.get(name, specimen.leaves[name].array) for name in edits.data_of(specimen)}
    floats = {}
    for index, step in enumerate(specimen.steps):
        for key, name in step.arguments.items():
            if name in arrays and arrays[name].dtype.kind == "f" and (step.op, key) != ("Pow", "Y"):
                floats[own := f"{name} ({index}, {key})"] = arrays[name]
                fed = specimen.with_leaves({own: Leaf(arrays[name], Supply.INPUT)})
                specimen = edits.with_argument(fed, index, key, own)
    return specimen, floats


def _content(array: Array) -> tuple[object, ...]:
    return array.dtype, array.shape, array.tobytes()


def _largest(array: Array) -> float:
    return float(np.abs(array[np.isfinite(array)].astype(float)).max(initial=0))
