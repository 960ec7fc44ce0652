"""Which matches are alike, so that they can be one decision and the odd one stands out."""

from collections import Counter
from collections.abc import Collection, Iterable
from functools import lru_cache

import onnx

from explorer.graph.constants import constant_of, from_attribute
from explorer.graph.graph import Node, Value
from explorer.graph.proto import protos
from explorer.graph.proto.types import TensorType, show_type_code
from explorer.graph.storage.constant_data import Constant
from explorer.review.index.match import Match

_MOST_ODDITIES = 3
_OF_RANK = " of rank "


def traits(match: Match) -> str:
    """Equal for matches that are alike. It is text because a string remembers its hash."""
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
    return f"{op} {name} = {show_type_code(name, known) or known}"


@lru_cache(maxsize=1024)
def _kind(op: str, name: str, dtype: int, rank: int | None) -> str:
    return f"{op} {name} is {TensorType(dtype)}" + ("" if rank is None else f"{_OF_RANK}{rank}")


def grouped(matches: Iterable[Match]) -> list[list[Match]]:
    groups: dict[str, list[Match]] = {}
    for match in matches:
        groups.setdefault(traits(match), []).append(match)
    return list(groups.values())


def oddities(match: Match, usual_traits: str) -> str:
    """How a match differs from the usual one of its rule, in a few words. Empty if nothing is known to differ."""
    own, others = (Counter(each.split("\n")) for each in (traits(match), usual_traits))
    only_here, only_elsewhere = (
        _known_to_differ(own - others, others - own),
        _known_to_differ(others - own, own - others),
    )
    parts = []
    if only_here:
        parts.append(f"here {'; '.join(only_here[:_MOST_ODDITIES])}")
    if only_elsewhere:
        parts.append(f"elsewhere {'; '.join(only_elsewhere[:_MOST_ODDITIES])}")
    return ", ".join(parts)


def _known_to_differ(phrases: Iterable[str], others: Collection[str]) -> list[str]:
    """A rank that is known on one side only may well be the same on both."""
    others_without_ranks = {other.partition(_OF_RANK)[0] for other in others}
    return [
        phrase
        for phrase in phrases
        if phrase not in others_without_ranks and phrase.partition(_OF_RANK)[0] not in others
    ]
