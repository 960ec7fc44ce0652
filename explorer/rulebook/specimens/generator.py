"""Whole specimens of a pattern, and mending one that an edit has left invalid."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from random import Random

import numpy as np
import onnx

from explorer.graph.proto import protos
from explorer.graph.proto.types import TensorType
from explorer.graph.proto.unofficial import is_unofficial
from explorer.matching.patterns.pieces import Piece
from explorer.rulebook.specimens import operands
from explorer.rulebook.specimens.blanks import DTYPES, Blank, Blanks, Habits, allowed_dtypes
from explorer.rulebook.specimens.outline import Outline
from explorer.rulebook.specimens.specimen import (
    Invalid,
    Leaf,
    NodeSketch,
    Specimen,
    attribute_kinds,
    input_names,
    position_of,
    result_types,
)
from explorer.words import take_name

OPSETS = (9, 10, 11, 12, 13, 14, 17, 18, 19, 20, 21, 23, 24)
USUAL_OPSET = 21
_TRIES = 4  # For each step.
_SIZES = ((2,), (3,), (4,), (2, 3), (2, 4), (2, 3, 4), (2, 3, 4, 5), (1, 2), (1, 2, 3), (1, 4), (4, 6))


@dataclass(frozen=True)
class Generator:
    """Its methods raise `Invalid` where their random choices lead nowhere."""

    results: Sequence[Piece]  # Of the pattern.
    hints: tuple[float, ...] = ()  # Numbers that the rule's code mentions.
    has_examples: bool = True  # Whether the holes' examples mean anything.
    lowest_opset: int = 1

    def fresh(self, random: Random, *, is_plain: bool = False) -> Specimen:
        """A plain one has floats and a recent opset, if its operators allow."""
        if not self.results:
            raise Invalid("there is no pattern")
        loyalty = random.choice([1, 1, 0.8, 0.5, 0, 0]) if self.has_examples else 0
        outline = Outline(self.results, random, loyalty)
        usual = max(USUAL_OPSET, self.lowest_opset)
        opsets = [
            opset
            for opset in (usual, *OPSETS)
            if all(_can_write(step, opset, outline.blanks) for step in outline.steps)
        ] or [usual]
        opset = opsets[0] if is_plain or random.random() < 0.6 else random.choice(opsets)
        eagerness = random.choice([0, 0.15, 0.4])
        bare = Specimen(opset, (), {}, outline.results)
        taken = {*outline.blanks, *(name for step in outline.steps for name in step.outputs)}
        steps = [_with_further_arguments(step, opset, eagerness, taken, random) for step in outline.steps]
        habits = self._habits(steps, opset, random, is_plain=is_plain)
        return _filled(replace(bare, steps=tuple(steps)), outline.blanks, habits, random)

    def mended(self, specimen: Specimen, random: Random, keep: Collection[str] = ()) -> Specimen:
        """Arguments that have no leaf get one, and so do those that no longer fit, unless they are to be kept."""
        data = [leaf.array for leaf in specimen.leaves.values() if not leaf.is_setting]
        largest = max(data, key=np.ndim, default=np.zeros(2, np.float32))
        sizes = (*(size for size in largest.shape if size < 8), 2, 3)
        habits = Habits(largest.dtype, largest.ndim, sizes, 0.9, 0.3, self.hints)
        return _filled(specimen, {}, habits, random, keep)

    def _habits(self, steps: list[NodeSketch], opset: int, random: Random, *, is_plain: bool) -> Habits:
        takes = [allowed_dtypes(step.op, opset, 0) for step in steps]
        common = [dtype for dtype in DTYPES if all(dtype in allowed for allowed in takes)] or DTYPES
        dtype = common[0] if is_plain or random.random() < 0.6 else random.choice(common)
        rank = random.choice([1, 2, 2, 2, 3, 3, 4, 4, 4] + [0, 5] * (not is_plain))
        constants, scalars = random.choice([1, 1, 0.5, 0]), random.choice([0, 0, 0.5, 1])
        return Habits(dtype, rank, random.choice(_SIZES), constants, scalars, self.hints)


def _can_write(step: NodeSketch, opset: int, leaves: Collection[str]) -> bool:
    if not protos.is_standard(step.op) or is_unofficial(step.op):
        return True
    return protos.schema(step.op, opset) is not None and all(
        position_of(step.op, opset, key) is not None
        or (key in attribute_kinds(step.op, opset) and name in leaves)
        for key, name in step.arguments.items()
    )


@cache
def arguments_of(op: str, opset: int) -> dict[str, bool]:
    """Each input and attribute that the schema has, with whether it is required."""
    schema = protos.schema(op, opset)
    if schema is None:
        return {}
    single = onnx.defs.OpSchema.FormalParameterOption.Single
    inputs = zip(input_names(op, opset), schema.inputs, strict=False)
    attributes = {name: schema.attributes[name].required for name in attribute_kinds(op, opset)}
    return {key: formal.option == single for key, formal in inputs} | attributes


def _with_further_arguments(
    step: NodeSketch, opset: int, eagerness: float, taken: set[str], random: Random
) -> NodeSketch:
    arguments = dict(step.arguments)
    for key, is_required in arguments_of(step.op, opset).items():
        is_implied = key == "num_outputs" and "split" not in arguments
        if key not in arguments and (
            is_required or is_implied or (step.is_open and random.random() < eagerness)
        ):
            arguments[key] = take_name(taken, key)
    schema = protos.schema(step.op, opset)
    takes_any_number = schema and len(schema.inputs) > len(input_names(step.op, opset))
    for _ in range(random.choice([0, 1, 1, 2]) if step.is_open and takes_any_number else 0):
        key = str(sum(position_of(step.op, opset, each) is not None for each in arguments))
        arguments[key] = take_name(taken, "operand")
    return replace(step, arguments=arguments)


def _filled(
    specimen: Specimen, blanks: dict[str, Blank], habits: Habits, random: Random, keep: Collection[str] = ()
) -> Specimen:
    leaves, opset = dict(specimen.leaves), specimen.opset
    computed: dict[str, TensorType] = {}
    settled = set(keep)
    for step in specimen.steps:
        own = [name for name in step.arguments.values() if name not in settled and name not in computed]
        for attempt in range(_TRIES):
            trial = dict(leaves)
            wanted = dict(blanks)
            for name in own if attempt else ():
                if name in trial and not trial[name].is_literal and random.random() < attempt / (_TRIES - 1):
                    wanted[name] = _blank_for(trial.pop(name))
            with suppress(Invalid):
                if any(name not in trial for name in own):
                    at = Blanks(step, opset, trial, computed, wanted, habits, random)
                    _take_literals(at, wanted)
                    operands.choose(at)
                computed |= result_types(step, opset, trial, computed)
                break
        else:
            raise Invalid(f"nothing fits {step.op}")
        leaves = trial
        settled.update(own)
    return replace(specimen, leaves=leaves)


def _take_literals(at: Blanks, wanted: dict[str, Blank]) -> None:
    """Attributes whose values are given come first, since the shapes have to suit them."""
    for key, name in at.step.arguments.items():
        value = wanted.get(name, Blank()).value
        is_setting = position_of(at.step.op, at.opset, key) is None or key in ("starts", "ends", "axes")
        if value is not None and is_setting:
            at.setting(key, value)


def _blank_for(leaf: Leaf) -> Blank:
    return Blank(supply=leaf.supply, is_single=leaf.array.size == 1)
