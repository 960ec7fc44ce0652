"""The nodes that give one size of a value at run time."""

from functools import reduce

import numpy as np

from explorer.graph.evaluation.symbols import Integer, Symbol, is_at_least, size_of, symbols_in, terms_of
from explorer.graph.graph import Value
from explorer.graph.sizes.input_symbols import Axis
from explorer.matching.patterns.pieces import Argument, Call, Given, Literal, Piece


def measured(size: Integer | None, at: Axis, inputs: dict[Integer, Axis]) -> Piece:
    """`size` as a list of one number. It is None if it is only claimed.

    Layers that read it from the inputs make equal nodes, which can be merged.
    """
    if size is None:
        return _read(*at)
    if isinstance(size, int):
        return Literal(np.array([size], np.int64))
    if size in inputs:
        return _read(*inputs[size])
    # Without the user's word on their names, the inputs' sizes add up or broadcast to one that no input has.
    symbols = symbols_in(size)
    is_sum = all(len(product) <= 1 and (times == 1 or not product) for product, times in terms_of(size))
    pieces = {symbol: _from_inputs(symbol, inputs) for symbol in sorted(symbols, key=_in_order)}
    if not (is_sum and all(pieces.values()) and any(symbol.is_namesake for symbol in symbols)):
        return _read(*at)
    numbers = [measured(times, at, inputs) for product, times in terms_of(size) if not product]
    return reduce(lambda a, b: _call("Add", a, b), [*filter(None, pieces.values()), *numbers])


def _in_order(symbol: Symbol) -> tuple[bool, int | list[int]]:
    """The inputs' symbols are numbered in the inputs' order, but the others in the order in which rules ask."""
    parts = sorted(each.number for part in symbol.broadcast_of for each in symbols_in(part))
    return bool(parts), parts or symbol.number


def _from_inputs(symbol: Symbol, inputs: dict[Integer, Axis]) -> Piece | None:
    if size_of(symbol) in inputs:
        return _read(*inputs[size_of(symbol)])
    parts = [axis for size, axis in inputs.items() if size in symbol.broadcast_of]
    if not parts or len(parts) < len(symbol.broadcast_of) or not is_at_least(size_of(symbol), 1):
        return None
    return _call("Max", *[_read(*axis) for axis in parts])


def _read(value: Value, axis: int) -> Piece:
    bounds = [Argument(Literal(axis), None, "start"), Argument(Literal(axis + 1), None, "end")]
    return Call("Shape", [Argument(Given(value), 0), *bounds])


def _call(op: str, *inputs: Piece) -> Piece:
    return Call(op, [Argument(piece, position) for position, piece in enumerate(inputs)])
