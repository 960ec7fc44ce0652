"""Random edits of a specimen. One may leave it invalid, or leave an argument without a leaf for the generator."""

from collections.abc import Callable, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from random import Random
from typing import TypeVar

import numpy as np

from explorer.challenging import edits
from explorer.graph.proto import protos
from explorer.rulebook.specimens import arrays
from explorer.rulebook.specimens.blanks import DTYPES
from explorer.rulebook.specimens.generator import OPSETS, Generator, arguments_of
from explorer.rulebook.specimens.specimen import Invalid, Specimen, Supply, key_at

T = TypeVar("T")
Mutation = Callable[[Specimen, Random], Specimen]
_TRIES_FOR_FOCUS = 12
_EXTREMES = (1e-9, 1e-6, 1e-3, 100, 1e4, -1e4, 1e9, -1e9, np.inf, -np.inf)
# Any other single integer may be a flag or a code. Runtimes do not check those, so they are only chosen anew.
_COUNTS = frozenset({"axis", "axes", "start", "end", "group", "num_groups", "k", "indices"})
_OPERATORS = (
    *("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Min", "Max", "Equal", "Less", "Greater", "MatMul", "Concat"),
    *("Neg", "Abs", "Sqrt", "Floor", "Ceil", "Round", "Sign", "Exp", "Relu", "Reciprocal"),
    *("Identity", "Cast"),
    *("Transpose", "Reshape", "Squeeze", "Unsqueeze", "Gather", "Slice", "Expand", "Tile", "Flatten"),
    *("ReduceSum", "ReduceProd", "ReduceMax", "Shape", "Size", "RandomUniformLike", "Dropout"),
)


def mutated(
    specimen: Specimen, generator: Generator, random: Random, choices: Sequence[Mutation], focus: Set[str]
) -> Specimen:
    """After one edit, mostly of a leaf in `focus`, and with what no longer fits chosen anew. Raises `Invalid`."""
    wanted = focus & specimen.leaves.keys()
    edited = specimen
    for _ in range(_TRIES_FOR_FOCUS if wanted and random.random() < 0.8 else 1):
        with suppress(Invalid):
            edited = random.choice(choices)(specimen, random)
        if any(edited.leaves.get(name) is not specimen.leaves[name] for name in wanted):
            break
    changed = [name for name, leaf in edited.leaves.items() if leaf is not specimen.leaves.get(name)]
    if random.random() < 0.4:
        edited = _with_twins_changed_alike(specimen, edited, changed)
    return generator.mended(edited, random, keep=changed)


def _with_twins_changed_alike(old: Specimen, new: Specimen, changed: list[str]) -> Specimen:
    """A rule often needs two settings to be equal, such as the axes of two reductions."""
    for name in (name for name in changed if name in old.leaves and old.leaves[name].is_setting):
        for other, leaf in old.leaves.items():
            is_twin = leaf.is_setting and np.array_equal(leaf.array, old.leaves[name].array)
            if is_twin and other in new.leaves and not leaf.is_literal:
                new = edits.holding(new, other, new.leaves[name].array)
    return new


def _one_of(random: Random, items: Sequence[T]) -> T:
    if not items:
        raise Invalid("there is nothing to edit")
    return random.choice(items)


def _shape(specimen: Specimen, random: Random) -> Specimen:
    names = edits.data_of(specimen)
    name = _one_of(random, names)
    own, other = specimen.leaves[name].array.shape, specimen.leaves[random.choice(names)].array.shape
    at, size = random.randint(0, len(own)), random.choice([1, 1, 2, 3, *other])
    shapes = [
        arrays.broadcasting_with(random, other),
        arrays.broadcasting_with(random, other),
        (*own[:at], size, *own[at:]),
        (*own[:at], size, *own[at + 1 :]),
        (*own[:at], *own[at + 1 :]),
        (*own, 1),
        (1, *own),
        own[::-1],
    ]
    return edits.reshaped(specimen, {name: random.choice(shapes)})


def _size(specimen: Specimen, random: Random) -> Specimen:
    sizes = edits.sizes_of(specimen)
    old = _one_of(random, sizes)
    new = random.choice([1, 2, 3, 4, 5, min(2 * old, 16), *sizes])
    return edits.resized(specimen, old, new, in_settings=random.random() < 0.7)


def _empty(specimen: Specimen, random: Random) -> Specimen:
    return edits.resized(
        specimen, _one_of(random, edits.sizes_of(specimen)), 0, in_settings=random.random() < 0.5
    )


def _axis_size(specimen: Specimen, random: Random) -> Specimen:
    """Of all that broadcast along that axis."""
    shapes = edits.shapes_of(specimen)
    model = _one_of(random, [shape for shape in shapes.values() if shape])
    axis, new = random.randrange(-len(model), 0), random.choice([1, 2, 3, 4, *model])
    alike = {name: list(s) for name, s in shapes.items() if len(s) >= -axis and s[axis] == model[axis]}
    for shape in alike.values():
        shape[axis] = new
    return edits.reshaped(specimen, {name: tuple(shape) for name, shape in alike.items()})


def _rank(specimen: Specimen, random: Random) -> Specimen:
    shapes = edits.shapes_of(specimen)
    rank = max(map(len, shapes.values()), default=0)
    front = random.choice([None, 1, 2, 3])
    highest = {name: shape for name, shape in shapes.items() if len(shape) == rank}
    return edits.reshaped(specimen, {name: (front, *s) if front else s[1:] for name, s in highest.items()})


def _numeric(specimen: Specimen, random: Random) -> str:
    names = [
        name
        for name, leaf in specimen.leaves.items()
        if leaf.supply is not Supply.INPUT and leaf.array.size and leaf.array.dtype.kind in "fiu"
        if leaf.array.dtype.kind == "f" or not leaf.is_setting
    ]
    return _one_of(random, names)


def _numbers(specimen: Specimen, random: Random) -> Specimen:
    name = _numeric(specimen, random)
    array = specimen.leaves[name].array
    with_one_changed = array.astype(float)
    with_one_changed.flat[random.randrange(array.size)] = random.choice(arrays.SPECIAL)
    with np.errstate(all="ignore"):
        near = array.astype(float) * random.choice([-1, -1, 1.01, 0.99, 1.002, 1.00009, 0.5, 2])
    other = specimen.leaves[_numeric(specimen, random)].array
    choices = [
        arrays.numbers(random, array.shape, array.dtype),
        with_one_changed,
        near,
        np.resize(other, array.shape),
    ]
    return edits.holding(specimen, name, arrays.converted(random.choice(choices), array.dtype))


def _extreme(specimen: Specimen, random: Random) -> Specimen:
    name = _numeric(specimen, random)
    array = specimen.leaves[name].array
    values = array.astype(float)
    at = random.randrange(array.size)
    values.flat[random.choice([slice(None), slice(at, at + 1)])] = random.choice(_EXTREMES)
    return edits.holding(specimen, name, arrays.converted(values, array.dtype))


def _setting(specimen: Specimen, random: Random) -> Specimen:
    counts = {name for step in specimen.steps for key, name in step.arguments.items() if key in _COUNTS}
    settings = [
        name
        for name, leaf in specimen.leaves.items()
        if leaf.is_setting and leaf.array.dtype.kind == "i" and (leaf.array.ndim or name in counts)
    ]
    name = _one_of(random, settings)
    array = specimen.leaves[name].array
    values = array.ravel().tolist() or [0]
    at = random.randrange(len(values))
    rank = random.choice([len(shape) for shape in edits.shapes_of(specimen).values()] or [1])
    old = values[at]
    if array.ndim == 1 and random.random() < 0.3:
        lists = [
            random.sample(values, len(values)),
            values[:at] + values[at + 1 :],
            [*values, 1],
            [0, *values],
        ]
        return edits.holding(specimen, name, np.array(random.choice(lists), array.dtype))
    is_huge = abs(old) > 1000
    values[at] = random.choice(
        [0, 1, -1, 2, *([] if is_huge else [old + 1, old - 1, -old, old - rank, old + rank])]
    )
    return edits.holding(specimen, name, np.resize(np.array(values).astype(array.dtype), array.shape))


def _anew(specimen: Specimen, random: Random) -> Specimen:
    """One leaf, or all that some last steps bring."""
    cut = random.randrange(len(specimen.steps))
    earlier = {name for step in specimen.steps[:cut] for name in step.arguments.values()}
    loose = specimen.loose_constants()
    gone = (
        [_one_of(random, loose)] if random.random() < 0.7 else [name for name in loose if name not in earlier]
    )
    return specimen.without_leaves(gone)


def _argument(specimen: Specimen, random: Random) -> Specimen:
    """An optional one comes or goes."""
    places = [
        (index, key)
        for index, step in enumerate(specimen.steps)
        for key, is_required in arguments_of(step.op, specimen.opset).items()
        if not is_required
    ]
    index, key = _one_of(random, places)
    is_there = key in specimen.steps[index].arguments
    return edits.with_argument(specimen, index, key, None if is_there else edits.new_name(specimen, key))


def _dtype(specimen: Specimen, random: Random) -> Specimen:
    names = edits.data_of(specimen)
    chosen = _one_of(random, names)
    old = specimen.leaves[chosen].array.dtype
    return edits.retyped(specimen, old, random.choice(DTYPES), [chosen] if random.random() < 0.15 else names)


def _opset(specimen: Specimen, random: Random) -> Specimen:
    return replace(specimen, opset=random.choice(OPSETS))


def _supply(specimen: Specimen, random: Random) -> Specimen:
    supply = random.choice([Supply.INPUT, Supply.CONSTANT, Supply.NODE])
    return edits.supplied(specimen, _one_of(random, specimen.tensors()), supply)


def _default(specimen: Specimen, random: Random) -> Specimen:
    return edits.supplied(specimen, _one_of(random, specimen.tensors()), Supply.DEFAULT)


def _free(specimen: Specimen, random: Random) -> Specimen:
    inputs = {name: leaf for name, leaf in specimen.leaves.items() if leaf.supply is Supply.INPUT}
    share = random.choice([0, 0.4, 1, 1])
    freed = {
        name: replace(
            leaf, free=frozenset(axis for axis in range(leaf.array.ndim) if random.random() < share)
        )
        for name, leaf in inputs.items()
        if not leaf.is_setting
    }
    return replace(specimen.with_leaves(freed), names_sizes=random.random() < 0.5)


def _free_one(specimen: Specimen, random: Random) -> Specimen:
    """One input alone has a free size of 1, which broadcasts only at run time."""
    leaves = {name: specimen.leaves[name] for name in edits.data_of(specimen)}
    name = _one_of(
        random, [name for name, leaf in leaves.items() if leaf.supply is Supply.INPUT and leaf.array.ndim]
    )
    shape = leaves[name].array.shape
    axis = random.choice([len(shape) - 1, random.randrange(len(shape))])
    specimen = edits.reshaped(specimen, {name: (*shape[:axis], 1, *shape[axis + 1 :])})
    return specimen.with_leaves({name: replace(specimen.leaves[name], free=leaves[name].free | {axis})})


def _reader(specimen: Specimen, random: Random) -> Specimen:
    """Of an inner value, or of an output that a step did not have."""
    index = random.randrange(len(specimen.steps))
    step = specimen.steps[index]
    schema = protos.schema(step.op, specimen.opset)
    if schema and len(step.outputs) < len(schema.outputs) and random.random() < 0.5:
        step = replace(step, outputs=(*step.outputs, edits.new_name(specimen, "further")))
    name = _one_of(random, [name for name in step.outputs if name not in specimen.results][-1:])
    exposed = tuple(sorted({*specimen.exposed} ^ {name}))
    return replace(specimen.with_step(index, step), exposed=exposed)


def _order(specimen: Specimen, random: Random) -> Specimen:
    index = random.randrange(len(specimen.steps))
    step = specimen.steps[index]
    first, second = key_at(step.op, 0), key_at(step.op, 1)
    if first not in step.arguments or second not in step.arguments:
        raise Invalid("it has one operand")
    swapped = {**step.arguments, first: step.arguments[second], second: step.arguments[first]}
    return specimen.with_step(index, replace(step, arguments=swapped))


def _same_value(specimen: Specimen, random: Random) -> Specimen:
    """An operand becomes one that the site reads elsewhere."""
    data = edits.data_of(specimen)
    places = [
        (i, key) for i, step in enumerate(specimen.steps) for key, n in step.arguments.items() if n in data
    ]
    index, key = _one_of(random, places)
    return edits.with_argument(specimen, index, key, random.choice(data))


def other_operator(specimen: Specimen, random: Random) -> Specimen:
    """For a rule that takes any operator. Steps that were alike stay so."""
    old, new = random.choice(specimen.steps).op, random.choice(_OPERATORS)
    required = [key for key, is_required in arguments_of(new, specimen.opset).items() if is_required]
    keys = required if key_at(new, 0) in required else ["0", "1", *required]
    further = {key: edits.new_name(specimen, f"{new.lower()}_{key}") for key in keys}
    for index, step in enumerate(specimen.steps):
        if step.op == old:
            operands = [step.arguments[key] for i in range(2) if (key := key_at(old, i)) in step.arguments]
            kept = dict(
                zip(keys, operands[: 1 if keys[1:2] not in (["B"], ["Y"], ["1"]) else 2], strict=False)
            )
            specimen = specimen.with_step(index, replace(step, op=new, arguments=further | kept))
    return specimen


USUAL: tuple[Mutation, ...] = (
    *[_shape, _numbers, _setting, _anew, _argument] * 3,
    *[_size, _axis_size, _dtype, _free] * 2,
    *[_rank, _opset, _supply, _reader, _order, _same_value],
)
# A fault that needs one of these is rarer in practice, so they come later and hide no other.
UNUSUAL: tuple[Mutation, ...] = (*USUAL, *[_empty, _extreme, _default, _free_one] * 2)
