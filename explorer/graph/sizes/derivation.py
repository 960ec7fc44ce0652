"""The one source of sizes: each value's shape, and the numbers in its short lists, derived from the model's inputs.

onnx's inference loses track at a Reshape's -1 and at any arithmetic on a named size, takes no size to be 0, and takes
one name for one size. This does none of that, so a rewrite can rely on what it finds.

A rewrite does not change what a value holds. So each fact is worked out once for each `Footing`, from the node that
first made the value, and stays true whatever is accepted or undone.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import cast

import numpy as np
import onnx

from explorer.graph.calls import calls_by_function, definitions, function_scopes
from explorer.graph.constants import first_constant
from explorer.graph.element_types import dtype_of
from explorer.graph.evaluation import contents, size_rules
from explorer.graph.evaluation.facts import Arguments, Fact, Integers, PartlyKnown, is_plain_node, plain
from explorer.graph.evaluation.symbols import Integer, Symbol, Symbols, label_of, least_of, symbols_in
from explorer.graph.graph import Graph, Node, Scope, Value
from explorer.graph.inference.contrib_types import keeps_shape
from explorer.graph.proto import protos
from explorer.graph.proto.types import Array, MadeUpSize, TensorType, numpy_dtype
from explorer.graph.sizes import by_inference
from explorer.graph.sizes.footing import EFFORTS, Footing
from explorer.graph.sizes.forced import FORCING, Forced
from explorer.graph.sizes.input_symbols import Axis, InputSymbols, cache_lengths
from explorer.graph.storage.constant_data import Constant

_T = onnx.TensorProto
_LONGEST = 32  # The numbers in a longer list are not followed.
_INTEGERS = (_T.INT64, _T.INT32)
_FLOATS = (_T.FLOAT16, _T.FLOAT, _T.DOUBLE)
# Any other operator's numbers are known only if those of its first input are.
_NEEDING_NO_CONTENT = frozenset({"Constant", "ConstantOfShape", "Concat", "Shape", "Size"})
_MOST_CALLS = 1_000  # Of one function, each with other shapes.
_DEEPEST_CALL = 50
_MOST_ROUNDS = 3  # Two sizes that are forced to be equal may show that others are.

Facts = dict[Value, Fact]


def fact_of(value: Value, footing: Footing = Footing.PROVED) -> Fact:
    return value.scope.graph.table(_MAKERS[footing]).fact(value)


def proved_content(value: Value) -> Array | None:
    return value.scope.graph.table(_MAKERS[Footing.PROVED]).content(value)


def shown_type(value: Value, footing: Footing) -> TensorType:
    return value.scope.graph.table(_MAKERS[footing]).shown_type(value)


def derivation_of(graph: Graph, footing: Footing) -> Derivation:
    return graph.table(_MAKERS[footing])


class Derivation:
    """The facts of one graph on one footing, each worked out when it is first needed."""

    def __init__(self, graph: Graph, footing: Footing) -> None:
        self._graph = graph
        self._footing = footing
        self._has_claims = footing >= Footing.DECLARED
        self._symbols = Symbols()
        self._facts: Facts = {}
        self._without_content: set[Value] = set()
        self._shown: dict[Value, TensorType] = {}
        self._say_all = cache(_say_all)
        self._labels: dict[tuple[Integers | None, TensorType], TensorType] = {}
        # Layers repeat their steps. Equal facts are one object, so a step is known by the identities of its inputs.
        self._distinct: dict[Hashable, Fact] = {}
        self._steps: dict[Hashable, Fact] = {}
        self._of_constants: dict[Constant, Fact] = {}
        self._is_particular = False  # Whether the latest fact rests on more than the step and its inputs.
        self._functions = graph.table(definitions)
        self._bodies = graph.table(function_scopes)
        self._calls: dict[Hashable, tuple[PartlyKnown | None, ...]] = {}  # By the body and the given shapes.
        self._call_counts: Counter[Scope] = Counter()
        self._depth = 0
        # Runtimes round floats in their own ways, so what comes through one, such as a size's root, is not proved.
        self._followed = (*_INTEGERS, _T.BOOL, *(_FLOATS if footing > Footing.PROVED else ()))
        self.inputs = InputSymbols(graph, self._symbols, self._least_at)
        if footing > Footing.PROVED and self.inputs.has_namesakes:
            self._learn_what_is_forced()

    def fact(self, value: Value) -> Fact:
        return self._facts.get(value) or self._derive(value, self._facts)

    def content(self, value: Value) -> Array | None:
        """That of its fact. Most values have none, which shows without working out any shape."""
        if fact := self._facts.get(value):
            return fact.content
        if value in self._without_content:
            return None
        current: Value | None = value
        path = []
        while current and current not in self._without_content:
            node = current.first_producer
            if current in self._facts or node is None or node.op in _NEEDING_NO_CONTENT:
                if self.fact(current).content is None:
                    break
                return self.fact(value).content
            path.append(current)
            current = node.inputs[0] if node.op in contents.OPERATORS else None
        self._without_content.update(path)
        return None

    def shown_type(self, value: Value) -> TensorType:
        """For people, with inference's guess where that says more. One name need not mean one size."""
        if value not in self._shown:
            sizes = self.fact(value).shape
            guess = None if self._say_all(sizes) else value.type().shape
            known = sizes, TensorType(dtype_of(value), guess)
            self._shown[value] = self._labels.get(known) or self._labels.setdefault(known, _labelled(*known))
        return self._shown[value]

    # The inputs

    def _least_at(self, axis: Axis) -> int:
        if self._footing is Footing.PROVED:
            return 0
        value, position = axis
        return int(
            derivation_of(self._graph, Footing.PROVED).inputs.shapes[value][position] not in self._caches
        )

    @cached_property
    def _caches(self) -> set[Integer]:
        return cache_lengths(self._graph, lambda value: fact_of(value).shape)

    def _learn_what_is_forced(self) -> None:
        """A late node may force what an early one needs, so the facts are then worked out anew."""
        nodes = [node for node in self._graph.first_nodes if node.op in FORCING and node.scope.is_main]
        for _ in range(_MOST_ROUNDS):
            forced = Forced(self._symbols)
            for node in nodes:
                facts = [self.fact(value) if value else None for value in node.inputs]
                forced.look_at(Arguments(node, facts, self._symbols))
            forced.look_at_broadcasts()
            if forced.has_learnt:
                self._facts.clear()
                self._calls.clear()
                self._call_counts.clear()
                self._steps.clear()
            if not forced.equal:
                return
            self.inputs.merge(forced.equal)

    # One value from those before it

    def _derive(self, value: Value, facts: Facts) -> Fact:
        """`facts` are the graph's, or those within one call of a function."""
        stack = [value]
        while stack:
            current = stack[-1]
            node = current.first_producer
            if current in facts:
                stack.pop()
            elif node is None or node.op == "Constant":
                facts[stack.pop()] = self._of_source(current)
            else:
                for read in (*node.inputs, *_branch_results(node, current)) if node.bodies else node.inputs:
                    if read and read not in facts:
                        stack.append(read)
                if stack[-1] is current:
                    facts[stack.pop()] = self._of_step(node, current, facts)
        return facts[value]

    def _one_for_all(self, fact: Fact) -> Fact:
        shape, content, dtype = fact
        if content is None:
            return self._distinct.setdefault(shape, fact)
        numbers = tuple(content.flat) if content.dtype == object else content.tobytes()
        return self._distinct.setdefault((shape, dtype, numbers), fact)

    def _of_step(self, node: Node, value: Value, facts: Facts) -> Fact:
        if len(node.outputs) > 1 or node.bodies or self._has_claims:
            return self._one_for_all(self._of_result(node, value, facts))
        step = node.op, node.scope.opset, node.attribute_bytes(), *map(id, map(facts.get, node.inputs))  # type: ignore[arg-type]
        if (fact := self._steps.get(step)) is None:
            self._is_particular = node.op in size_rules.WITH_SYMBOLS_OF_THEIR_OWN
            fact = self._one_for_all(self._of_result(node, value, facts))
            if node.is_standard and not self._is_particular:
                self._steps[step] = fact
        return fact

    def _of_source(self, value: Value) -> Fact:
        if known := first_constant(value):
            return self._of_constants.get(known) or self._of_constants.setdefault(
                known, self._of_constant(known)
            )
        if value in self.inputs.shapes:
            return self._one_for_all(Fact(self.inputs.shapes[value]))
        # What a loop's body declares of its inputs may hold for the first iteration alone.
        is_parameter = value.first_producer is None and value.scope.place.function and not value.scope.owner
        sizes = self._of_parameter(value) if is_parameter else None
        return self._one_for_all(Fact(self._completed(value, sizes)))

    def _of_constant(self, known: Constant) -> Fact:
        if known.dtype in self._followed and known.size <= _LONGEST:
            with suppress(*contents.FAILURES):
                return self._one_for_all(Fact(known.shape, known.array, known.dtype))
        return self._one_for_all(Fact(known.shape))

    def _of_result(self, node: Node, value: Value, facts: Facts) -> Fact:
        given = Arguments(node, [facts[read] if read else None for read in node.inputs], self._symbols)
        output = node.outputs.index(value)
        if node.bodies:
            return Fact(
                self._completed(value, _joined([facts[v].shape for v in _branch_results(node, value)]))
            )
        if not node.is_standard:
            return Fact(self._completed(value, self._of_call(given, output)))
        try:
            sizes: PartlyKnown | None = size_rules.result_shapes(given)[output]
        except contents.FAILURES:
            sizes = None
        if sizes is None or None in sizes:
            self._is_particular = True
            is_filled = self._footing > Footing.PROVED and by_inference.leaves_something(given)
            return Fact(self._completed(value, _filled(sizes, self._inferred(given, value)), int(is_filled)))
        if len(sizes) <= 1 and node.op in contents.OPERATORS and is_plain_node(node):
            with suppress(*contents.FAILURES):
                return self._with_content(given, tuple(plain(sizes)))
        first = given.facts[0] if given.facts else None
        if first and first.shape is sizes and first.content is None and not self._has_claims:
            return first  # A chain of elementwise nodes shares one fact.
        return Fact(self._completed(value, sizes))

    def _inferred(self, given: Arguments, value: Value) -> PartlyKnown | None:
        """For a proof, only the numbers that inference finds both in the whole model and in this one node."""
        output = given.node.outputs.index(value)
        if self._footing > Footing.PROVED:
            return by_inference.inferred_shape(given, output)
        dims = None if value.made_type else value.type().shape
        sizes = None if dims is None else by_inference.inferred_shape(given, output)
        if dims is None or sizes is None or len(sizes) != len(dims):
            return None
        return [
            dim if isinstance(dim, int) and dim == size else None
            for dim, size in zip(dims, sizes, strict=True)
        ]

    def _completed(self, value: Value, sizes: PartlyKnown | None, least: int = 0) -> Integers | None:
        """Each size that is still open gets a symbol of its own."""
        if self._has_claims:
            sizes = self._with_claims(value, sizes)
        if sizes is None:
            return None
        if None not in sizes:
            return cast("Integers", tuple(sizes))
        named = self._symbols.named
        return tuple([named("size", value, i, least=least) if n is None else n for i, n in enumerate(sizes)])

    def _with_claims(self, value: Value, sizes: PartlyKnown | None) -> PartlyKnown | None:
        """What a rewrite believed of its own values depends on the order of decisions, so that is not used."""
        dims = None if value.made_type else value.type(EFFORTS[self._footing]).shape
        if dims is None or (sizes is not None and len(sizes) != len(dims)):
            return sizes
        claimed = [dim if isinstance(dim, int) else self._claimed(dim) for dim in dims]
        if sizes is None:
            return claimed
        # A number is worth more than a symbol.
        return [
            theirs if ours is None or (isinstance(theirs, int) and not isinstance(ours, int)) else ours
            for ours, theirs in zip(sizes, claimed, strict=True)
        ]

    def _claimed(self, name: str) -> Integer:
        return self._named_inputs.get(name) or self._symbols.named("claimed", name, label=name)

    @cached_property
    def _named_inputs(self) -> dict[int | str, Integer]:
        """The inputs' sizes, by the names that they have in this footing's inference."""
        effort = EFFORTS[self._footing]
        return {
            name: size
            for value, sizes in self.inputs.shapes.items()
            for name, size in zip(value.type(effort).shape or (), sizes, strict=True)
        }

    # The numbers in a list

    def unknown_numbers(self, value: Value, length: int) -> Integers:
        return tuple([self._symbols.named("item", value, i, least=None) for i in range(length)])

    def _with_content(self, given: Arguments, shape: tuple[int, ...]) -> Fact:
        if math.prod(shape) > _LONGEST:
            return Fact(shape)
        if given.node.op == "Concat":
            given.facts = self._with_placeholders(given.node, given.facts)
        dtype = contents.result_dtype(given)
        if dtype not in self._followed:
            return Fact(shape)
        content = contents.evaluate(given, shape)
        if all(isinstance(item, int) for item in content.ravel().tolist()):
            content = content.astype(numpy_dtype(dtype))
        return Fact(shape, content, dtype)

    def _with_placeholders(self, node: Node, facts: Sequence[Fact | None]) -> Sequence[Fact | None]:
        """One unknown number in a Reshape's target should not hide the others."""
        dtype = next((fact.dtype for fact in facts if fact and fact.dtype in _INTEGERS), None)
        filled = []
        for value, fact in zip(node.inputs, facts, strict=True):
            if dtype and value and fact and fact.shape and fact.content is None:
                self._is_particular = True
                (length,) = plain(fact.shape)
                fact = Fact(fact.shape, np.array(self.unknown_numbers(value, length), object), dtype)
            filled.append(fact)
        return filled

    # Local functions

    def _of_call(self, given: Arguments, output: int) -> PartlyKnown | None:
        """The function's body is gone through with this caller's shapes. Some fused operators need none."""
        key, first = protos.callee(given.node.proto), given.facts[0] if given.facts else None
        if key not in self._bodies and keeps_shape(given.node.proto, given.node.scope.opset, output):
            return first.shape if first else None
        if key not in self._bodies or self._depth > _DEEPEST_CALL:
            return None
        function, scope = self._functions[key], self._bodies[key]
        shapes = [fact and fact.shape for fact in given.facts]
        call = scope, *shapes
        if call not in self._calls and self._call_counts[scope] < _MOST_CALLS:
            self._call_counts[scope] += 1
            passed = dict(zip(function.input, shapes, strict=False))
            facts = {
                scope.values[name]: self._one_for_all(Fact(passed.get(name)))
                for name in function.input
                if name in scope.values
            }
            self._depth += 1
            results = [self._derive(scope.values[name], facts).shape for name in function.output]
            self._depth -= 1
            # A symbol from within the body stands for another number in the next call.
            outer = {symbol for shape in shapes for size in shape or () for symbol in symbols_in(size)}
            self._calls[call] = tuple([_in_terms_of(outer, shape) for shape in results])
        return dict(enumerate(self._calls.get(call, ()))).get(output)

    def _of_parameter(self, value: Value) -> PartlyKnown | None:
        """What holds for every caller. Two sizes that are equal in each call are equal."""
        key = value.scope.place.function
        names = list(self._functions[key].input) if key else []
        if not key or value.name not in names or self._depth > _DEEPEST_CALL:
            return None
        position = names.index(value.name)
        calls = self._graph.table(calls_by_function).get(key, ())
        arguments = [dict(enumerate(node.inputs)).get(position) for node in calls]
        self._depth += 1
        shapes = [self.fact(argument).shape if argument else None for argument in arguments]
        self._depth -= 1
        if (joined := _joined(shapes)) is None:
            return None
        columns = zip(*filter(None, shapes), strict=True)
        return [
            self._symbols.named("passed", key, column, least=least_of(*column)) if size is None else size
            for size, column in zip(joined, columns, strict=True)
        ]


_MAKERS = {footing: partial(Derivation, footing=footing) for footing in Footing}


def _branch_results(node: Node, value: Value) -> list[Value]:
    """What the branches of an If give for this output. Nothing for another operator."""
    if node.op != "If":
        return []
    output = node.outputs.index(value)
    pairs = zip(node.bodies, protos.subgraphs(node.proto), strict=True)
    results = [
        body.lookup(proto.output[output].name) for body, (_, proto) in pairs if output < len(proto.output)
    ]
    return list(filter(None, results)) if len(results) == 2 and all(results) else []


def _in_terms_of(symbols: set[Symbol], shape: Integers | None) -> PartlyKnown | None:
    return shape and tuple([size if symbols_in(size) <= symbols else None for size in shape])


def _joined(shapes: Sequence[Integers | None]) -> PartlyKnown | None:
    """What they have in common."""
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes) or len(set(map(len, known))) != 1:
        return None
    return [column[0] if len(set(column)) == 1 else None for column in zip(*known, strict=True)]


def _say_all(sizes: Integers | None) -> bool:
    """Whether each is a number, or has a name that the model or the user gave."""
    return sizes is not None and MadeUpSize not in map(type, map(label_of, sizes))


def _labelled(sizes: Integers | None, guess: TensorType) -> TensorType:
    if sizes is None:
        return guess
    dims = tuple(map(label_of, sizes))
    if dims == guess.shape:
        return guess
    if guess.shape and len(dims) == len(guess.shape):
        dims = tuple(map(_more_telling, dims, guess.shape))
    return TensorType(guess.dtype, dims)


def _more_telling(ours: int | str, guess: int | str) -> int | str:
    """A 0 that we cannot derive is most likely a slip of inference, as after a backward Slice."""
    return (
        guess if isinstance(ours, MadeUpSize) and not isinstance(guess, MadeUpSize) and guess != 0 else ours
    )


def _filled(sizes: PartlyKnown | None, others: PartlyKnown | None) -> PartlyKnown | None:
    if sizes is None or others is None or len(sizes) != len(others):
        return others if sizes is None else sizes
    return [theirs if ours is None else ours for ours, theirs in zip(sizes, others, strict=True)]
