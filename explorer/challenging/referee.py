"""Whether a rule is right at one site."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx

from explorer.challenging import edits
from explorer.challenging.contender import apply, trusts_inputs_not_to_be_empty
from explorer.challenging.duel import Duel
from explorer.challenging.findings import Failure
from explorer.errors import brief
from explorer.evidence.inputs.given import Feed
from explorer.evidence.runner import Runner, using_up
from explorer.evidence.tolerance import Mismatch, Tolerance
from explorer.graph.proto.types import Array, TensorType, onnx_dtype, read_type
from explorer.graph.proto.unofficial import is_unofficial
from explorer.graph.proto.validity import complaint
from explorer.rulebook.proposer import Proposer
from explorer.rulebook.specimens.specimen import Invalid, Specimen, Supply
from explorer.runtimes.onnx_runtime import ONNX_RUNTIME
from explorer.runtimes.ort_quirks import CANCELLING, UNSET_WITHOUT
from explorer.runtimes.reference import REFERENCE
from explorer.runtimes.runtime import Missing, Refused, Runtime, Unsupported
from explorer.runtimes.scratch import ModelFile

T = TypeVar("T")
_BOILERPLATE = re.compile(
    r"Non-zero status code returned while running |Name:'\S*' Status Message: | ==> Context.*|\[\w+Error\] "
    r"|\S+\.(h|cc):\d+ (.*? was false\. |.*…$|\S+ )"
)
_WORK_TO_RESTART = 600


class Phase(Enum):
    """Whose code is running."""

    RULE = auto()
    ORIGINAL = auto()
    RESULT = auto()
    SEARCH = auto()


class Headway(Enum):
    """How far a site got."""

    NO_SITE = auto()  # It is invalid, does not run, or lacks the pattern.
    DECLINED = auto()
    AGREES = auto()
    FAILS = auto()


@dataclass(frozen=True)
class Ruling:
    reach: Headway
    specimen: Specimen
    fault: Failure | None = None
    reason: str = ""  # What goes wrong. Unless it fails, the check that blocks a match in it.
    result: onnx.ModelProto | None = None
    feed: Feed | None = None
    mismatch: Mismatch | None = None
    is_fatal: bool = False  # Whether it has cost a process, so that it is not tried again.
    is_excused: bool = False  # Whether it agrees only since a difference on its own numbers does not count.
    growth: int = 0  # Of a model that agrees, in bytes.

    @property
    def is_on_finite_inputs(self) -> bool:
        """Those are tried before any that hold a NaN or an infinity."""
        return _are_finite((self.feed or {}).values())

    @property
    def oddness(self) -> int:
        """A NaN or an infinity in an input adds 1, and so does one in a constant."""
        constants = (leaf.array for leaf in self.specimen.leaves.values() if leaf.supply is not Supply.INPUT)
        return (not self.is_on_finite_inputs) + (not _are_finite(constants))

    @property
    def is_silent(self) -> bool:
        """Whether the rule's users would get a wrong result from sound numbers, without any error."""
        return self.fault in (Failure.NUMBERS, Failure.TYPE) and not self.oddness


@dataclass(frozen=True)
class Accident:
    """Where an earlier process of the same search has crashed, or was stuck."""

    phase: Phase
    is_stuck: bool
    function: str = ""  # The rule's own, in which it was stuck.


@dataclass
class Workload:
    """What has been done. Counting it makes a search depend on no clock."""

    number: int = 0  # Of the latest site.
    work: float = 0  # About a millisecond each.


@dataclass(frozen=True)
class Referee:
    """Applies the rule to a specimen, and runs both sides."""

    rule: Proposer
    tally: Workload
    folder: Path
    accidents: Mapping[int, Accident]
    announce: Callable[[int, Phase], None]

    def judge(self, specimen: Specimen) -> Ruling:
        self.tally.number += 1
        try:
            with np.errstate(all="ignore"):  # The search is after overflows.
                return self._judge(specimen)
        except (Invalid, Refused):
            return Ruling(Headway.NO_SITE, specimen)
        finally:
            self._enter(Phase.SEARCH)

    def watching(self, work: Callable[[], Iterable[T]]) -> list[T]:
        """For other work in which the rule's code runs. It gives nothing if that has cost a process before."""
        self.tally.number += 1
        if self.tally.number in self.accidents:
            return []
        self._enter(Phase.RULE)
        try:
            return list(work())
        finally:
            self._enter(Phase.SEARCH)

    def _enter(self, phase: Phase) -> None:
        self.announce(self.tally.number, phase)

    def _judge(self, specimen: Specimen) -> Ruling:
        size = 2 + len(specimen.steps) + sum(leaf.array.size for leaf in specimen.leaves.values()) / 2000
        self.tally.work += 0.1 * size
        model, accident = specimen.to_model(), self.accidents.get(self.tally.number)
        self.tally.work += _WORK_TO_RESTART if accident else 0
        is_beyond_the_checker = any(is_unofficial(step.op) for step in specimen.steps)
        is_invalid = not is_beyond_the_checker and complaint(model, full=False)
        if is_invalid or _is_unset(specimen) or (accident and accident.phase is Phase.ORIGINAL):
            raise Invalid
        self.tally.work += 0.25 * size
        if accident and accident.phase is Phase.RULE:
            where = f" in {accident.function}()" if accident.function else ""
            how = f"gives no answer{where}, and was stopped" if accident.is_stuck else "ends its process"
            fault = Failure.LOOPS if accident.is_stuck else Failure.RAISES
            return Ruling(Headway.FAILS, specimen, fault, f"The rule {how}", is_fatal=True)
        self._enter(Phase.RULE)
        result, trouble, fits, objection = apply(self.rule, model)
        if result is None and not trouble:
            return Ruling(Headway.DECLINED if fits else Headway.NO_SITE, specimen, reason=objection)
        self.tally.work += 0.5 + 0.2 * size
        self._enter(Phase.ORIGINAL)
        with self._loaded(model, ONNX_RUNTIME) as before:
            if isinstance(before.refusal, Unsupported) and result is not None:  # It is made for a GPU.
                return self._compare_in_the_reference(specimen, model, result)
            if before.refusal:
                raise Invalid
            first = specimen.feed()
            _check_types(model, before(first))
            if result is None:
                fault = Failure.LOOPS if "never finishes" in trouble else Failure.RAISES
                return Ruling(Headway.FAILS, specimen, fault, trouble[:1].upper() + trouble[1:], feed=first)
            if accident:
                reason = "The result crashes the runtime, or gets it stuck"
                return Ruling(Headway.FAILS, specimen, Failure.INVALID, reason, result, first, is_fatal=True)
            self.tally.work += 0.6 + 0.3 * size
            ruling = self._judge_result(specimen, before, result)
        growth = result.ByteSize() - model.ByteSize()
        return replace(ruling, reason=objection, growth=growth) if ruling.reach is Headway.AGREES else ruling

    def _judge_result(self, specimen: Specimen, before: Runner, result: onnx.ModelProto) -> Ruling:
        self._enter(Phase.RESULT)
        objection = complaint(result, full=True)
        invalid = f"The result is invalid: {_gist(objection)}" if objection else ""
        with self._loaded(result, ONNX_RUNTIME, before.outputs) as after:
            if not after.refusal:
                ruling = self._compare(Duel(specimen, before, after))
            elif invalid or not isinstance(after.refusal, Missing):
                invalid = invalid or f"The result does not load: {_gist(after.refusal)}"
                ruling = Ruling(Headway.AGREES, specimen)
            else:  # A kernel that this runtime lacks is no fault of the rule.
                ruling = self._compare_in_the_reference(specimen, before.model.skeleton, result)
        if invalid and ruling.reach is Headway.AGREES:
            return Ruling(Headway.FAILS, specimen, Failure.INVALID, invalid, result, specimen.feed())
        return ruling

    def _compare_in_the_reference(
        self, specimen: Specimen, model: onnx.ModelProto, result: onnx.ModelProto
    ) -> Ruling:
        self.tally.work += 4
        with self._loaded(model, REFERENCE) as old, self._loaded(result, REFERENCE, old.outputs) as new:
            if old.refusal or new.refusal:
                raise Invalid
            return self._compare(Duel(specimen, old, new))

    def _compare(self, duel: Duel) -> Ruling:
        specimen, after, result = duel.specimen, duel.after, duel.after.model.skeleton
        runs = list(self._runs_of_the_original(duel))
        self._enter(Phase.RESULT)
        is_excused = False
        for feed, expected in runs:
            try:
                actual = after(feed)
            except Refused as refusal:
                if after.runtime is REFERENCE:
                    raise
                if trusts_inputs_not_to_be_empty(self.rule) and _is_given_nothing(specimen, expected):
                    raise Invalid from None
                reason = f"The result does not run: {_gist(refusal)}"
                return Ruling(Headway.FAILS, _fed(specimen, feed), Failure.INVALID, reason, result, feed)
            if after.runtime is REFERENCE and _has_large_integers(_fed(specimen, feed), expected):
                continue  # It computes some of those in floats.
            for i, name in enumerate(after.outputs):
                forgiven = _but_for(self.rule.about.approximates, expected[i], actual[i])
                mismatch = duel.mismatch(feed, expected[i], forgiven)
                is_excused |= feed is runs[0][0] and duel.differ(feed, expected[i], forgiven)
                if mismatch and mismatch.elements is not None:
                    if Tolerance().measure(after(feed)[i], actual[i]).mismatch:
                        raise Invalid  # The result is random.
                    self.tally.work += 3 + 0.5 * len(specimen.steps)
                    self._enter(Phase.ORIGINAL)
                    is_rounding = duel.is_rounding(feed, i, mismatch)
                    self._enter(Phase.RESULT)
                    if is_rounding or self._is_as_onnx_defines(duel, feed, i, actual[i]):
                        continue
                if mismatch:
                    fault = Failure.TYPE if mismatch.elements is None else Failure.NUMBERS
                    shown = Mismatch(mismatch.worst, expected[i], actual[i], mismatch.elements)
                    reason = f"The output {name} {mismatch}"
                    return Ruling(Headway.FAILS, _fed(specimen, feed), fault, reason, result, feed, shown)
        return Ruling(Headway.AGREES, specimen, is_excused=is_excused)

    def _is_as_onnx_defines(self, duel: Duel, feed: Feed, output: int, actual: Any) -> bool:
        """A kernel may stray from its operator's definition, mostly on an infinity. A way out may follow either.

        It has to follow it exactly. That the reference gives NaN where the kernel does not excuses nothing.
        """
        is_finite = _are_finite([*feed.values(), *(leaf.array for leaf in duel.specimen.leaves.values())])
        may_stray = not is_finite or any(step.op in CANCELLING for step in duel.specimen.steps)
        if not (may_stray and self.rule.about.way_out):
            return False
        self.tally.work += 4
        with self._loaded(duel.before.model.skeleton, REFERENCE) as defined, suppress(Refused):
            return not defined.refusal and not duel.differ(feed, defined(feed)[output], actual)
        return False

    def _runs_of_the_original(self, duel: Duel) -> Iterator[tuple[Feed, list[Any]]]:
        """The feeds that it takes, each with its outputs."""
        self._enter(Phase.ORIGINAL)
        before, model = duel.before, duel.before.model.skeleton
        for feed in duel.feeds():
            self.tally.work += 0.1 + (0.05 * len(model.graph.node) if before.runtime is REFERENCE else 0)
            with suppress(Refused, Invalid):
                _check_types(model, outputs := before(feed))
                yield feed, outputs

    def _loaded(
        self, model: onnx.ModelProto, runtime: Runtime, outputs: Sequence[str] | None = None
    ) -> AbstractContextManager[Runner]:
        return using_up(runtime, ModelFile.write(model, self.folder), outputs)


def _are_finite(arrays: Iterable[Array]) -> bool:
    return all(np.isfinite(array).all() for array in arrays if array.dtype.kind == "f")


def _has_large_integers(specimen: Specimen, outputs: list[Any]) -> bool:
    """Beyond those that a float holds: in an output, or in a product of two operands."""
    operands = [(specimen.leaves[name].array, 2**12) for name in edits.data_of(specimen)]
    limits = [*operands, *((np.asarray(output), 2**24) for output in outputs)]
    return any(a.dtype.kind in "iu" and (np.abs(a.astype(float)) > limit).any() for a, limit in limits)


def _is_unset(specimen: Specimen) -> bool:
    names = (step.arguments[UNSET_WITHOUT[step.op]] for step in specimen.steps if step.op in UNSET_WITHOUT)
    return any(leaf and not leaf.array.size for leaf in map(specimen.leaves.get, names))


def _is_given_nothing(specimen: Specimen, outputs: list[Any]) -> bool:
    """Whether the caller has left an input empty, so that the result is too, or is a softmax's mean of nothing."""
    if not any(leaf.array.shape[axis] == 0 for leaf in specimen.leaves.values() for axis in leaf.free):
        return False
    types = specimen.types()
    weights = (types[step.outputs[0]].shape or () for step in specimen.steps if step.op == "Softmax")
    return not any(map(np.size, outputs[: len(specimen.results)])) or any(0 in shape for shape in weights)


def _gist(message: object) -> str:
    """Without the places in a library's own source."""
    return brief(_BOILERPLATE.sub("", " ".join(str(message).split())), 200)


def _check_types(model: onnx.ModelProto, outputs: list[Any]) -> None:
    """A runtime may run what ONNX does not define, and then gives something else than onnx infers."""
    for info, output in zip(model.graph.output, outputs, strict=True):
        array = np.asarray(output)
        if read_type(info.type).contradicts(TensorType(onnx_dtype(array.dtype), array.shape)):
            raise Invalid


def _fed(specimen: Specimen, feed: Feed) -> Specimen:
    inputs = {name: specimen.leaves[name] for name in feed if specimen.leaves[name].supply is Supply.INPUT}
    return specimen.with_leaves({name: leaf.holding(feed[name]) for name, leaf in inputs.items()})


def _but_for(error: float, expected: Any, actual: Any) -> Any:
    """`actual`, moved towards `expected` by as much as a rule says that it may be off."""
    expected, actual = np.asarray(expected), np.asarray(actual)
    if not error or actual.dtype.kind != "f" or actual.shape != expected.shape:
        return actual
    with np.errstate(all="ignore"):
        step = np.nan_to_num(np.clip(expected.astype(float) - actual, -error, error))
        return (actual + step).astype(actual.dtype)
