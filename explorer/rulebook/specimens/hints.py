"""The numbers that a rule's code mentions. Its checks often want just those."""

from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType


def numbers_in(functions: Iterable[object]) -> tuple[float, ...]:
    """A bound method stands for all the methods of its object."""
    found: list[object] = []
    for item in functions:
        owner = item if isinstance(item, type) else type(getattr(item, "__self__", None))
        for member in (item, *(member for base in owner.__mro__ for member in vars(base).values())):
            if isinstance(member, FunctionType):
                found += _mentioned(member.__code__, member.__globals__)
    return tuple(
        sorted(
            {float(item) for item in found if type(item) in (int, float) and isinstance(item, int | float)}
        )
    )


def _mentioned(code: CodeType, names: dict[str, object]) -> Iterator[object]:
    yield from map(names.get, code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _mentioned(constant, names)
        else:
            yield from constant if isinstance(constant, tuple) else [constant]
