"""Which matches repeat one another, so that they can be one decision and the odd one stands out."""

from collections.abc import Iterable
from functools import lru_cache

import onnx

from explorer.graph import protos
from explorer.graph.constant_data import Constant
from explorer.graph.constants import constant_of, from_attribute
from explorer.graph.types import TensorType
from explorer.review.match import Match


def traits(match: Match) -> str:
    """One line per thing that a reviewer would check: all but names, sizes and weights."""
    if match.traits is None:
        site, lines = match.site, [match.rule, match.state]
        for node in site.nodes:
            lines.append(node.op)
            lines += [_setting(node.op, a.name, from_attribute(a)) for a in node.proto.attribute]
            for i, value in enumerate(node.inputs):
                if value and value.producer not in site.nodes:
                    name, known = protos.input_name(node.op, node.scope.opset, i), constant_of(value)
                    if known and known.key and (known.size == 1 or known.dtype == onnx.TensorProto.INT64):
                        lines.append(_setting(node.op, name, known))
                    else:
                        dtype, shape = site.type_of(value)
                        rank = (
                            None if shape is None or match.needs_opset else len(shape)
                        )  # Unknown until then.
                        lines.append(_kind(node.op, name, dtype, rank))
        inner = (node.outputs[0] for node in site.nodes if node is not site.root)
        if any(value.is_output or any(u not in site.nodes for u in value.users) for value in inner):
            lines.append("some nodes are also used elsewhere")
        match.traits = "\n".join(lines)
    return match.traits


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
    own, others = traits(match).split("\n"), traits(usual).split("\n")
    has, lacks = ([line for line in a if line not in b] for a, b in ((own, others), (others, own)))
    parts = [f"{who} {'; '.join(lines[:3])}" for who, lines in (("here", has), ("elsewhere", lacks)) if lines]
    return ", ".join(parts) or "its operators come in another order"
