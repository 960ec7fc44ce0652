"""Which matches repeat one another, so that they can be one decision and the odd one stands out."""

from collections.abc import Iterable
from functools import lru_cache

import onnx

from explorer.graph import protos
from explorer.graph.constant_data import Constant
from explorer.graph.constants import constant_of, from_attribute
from explorer.graph.graph import Node, Value
from explorer.graph.types import TensorType
from explorer.review.match import Match

_MOST_ODDITIES = 3


def traits(match: Match) -> str:
    """Equal for matches that repeat one another. It is text because a string remembers its hash."""
    if match.traits is None:
        match.traits = "\n".join(_phrases(match))
    return match.traits


def _phrases(match: Match) -> list[str]:
    """One for each thing that a reviewer would check: all but names, sizes and weights."""
    site = match.site
    phrases = [match.rule, match.state]
    for node in site.nodes:
        phrases.append(node.op)
        phrases += [_setting(node.op, a.name, from_attribute(a)) for a in node.proto.attribute]
        for position, value in enumerate(node.inputs):
            if value and value.producer not in site.nodes:
                phrases.append(_outside_input(match, node, position, value))
    inner = (node.outputs[0] for node in site.nodes if node is not site.root)
    if any(value.is_output or site.other_readers(value) for value in inner):
        phrases.append("some nodes are also used elsewhere")
    return phrases


def _outside_input(match: Match, node: Node, position: int, value: Value) -> str:
    """A single number or a short list of integers counts by its value, and anything else by its type and rank."""
    name, known = protos.input_name(node.op, node.scope.opset, position), constant_of(value)
    if known and known.key and (known.size == 1 or known.dtype == onnx.TensorProto.INT64):
        return _setting(node.op, name, known)
    dtype, shape = match.site.type_of(value)
    if shape is None or match.needs_opset:  # Ranks may become known only with the upgrade.
        return _kind(node.op, name, dtype, None)
    return _kind(node.op, name, dtype, len(shape))


def _setting(op: str, name: str, known: Constant | None) -> str:
    return f"{op} {name} = {known}"


@lru_cache(maxsize=1024)
def _kind(op: str, name: str, dtype: int, rank: int | None) -> str:
    return f"{op} {name} is {TensorType(dtype)}" + ("" if rank is None else f" of rank {rank}")


def grouped(matches: Iterable[Match]) -> list[list[Match]]:
    groups: dict[str, list[Match]] = {}
    for match in matches:
        groups.setdefault(match.traits or traits(match), []).append(match)
    return list(groups.values())


def oddities(match: Match, usual: Match) -> str:
    """How a match differs from the usual one of its rule, in a few words."""
    own, others = _phrases(match), _phrases(usual)
    only_here = [phrase for phrase in own if phrase not in others]
    only_elsewhere = [phrase for phrase in others if phrase not in own]
    parts = []
    if only_here:
        parts.append(f"here {'; '.join(only_here[:_MOST_ODDITIES])}")
    if only_elsewhere:
        parts.append(f"elsewhere {'; '.join(only_elsewhere[:_MOST_ODDITIES])}")
    return ", ".join(parts) or "its operators come in another order"
