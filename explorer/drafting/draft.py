"""Drafting a rule's source from regions of a model."""

from collections.abc import Hashable, Sequence

import onnx

from explorer.drafting.class_writer import UNFINISHED, ClassWriter
from explorer.drafting.rule_text import check_class_name, comment
from explorer.errors import ExplorerError, count
from explorer.graph.constants import from_attribute
from explorer.graph.graph import Node
from explorer.graph.proto import protos
from explorer.graph.region import Region
from explorer.rulebook.rule import MAX_OPERATORS

_MOST_CLASSES = 6  # Sites that are wired differently need a class each.


def draft(
    befores: Sequence[Region], afters: Sequence[Region] | None = None, *, name: str, title: str = ""
) -> str:
    """A rule whose pattern fits the `befores`. `title` says what they are, such as a kind of change.

    Each of the `afters` defines the results of its before anew, and together they give the replacement. Without
    them, the replacement builds the same nodes again, for a person to edit.
    """
    check_class_name(name)
    alike: dict[Hashable, list[int]] = {}
    left_out: list[str] = []  # A reason for each such site.
    for index, before in enumerate(befores):
        if afters is None:
            _check_chosen(before)
            alike.setdefault(before.key, []).append(index)
        elif reason := _why_no_rule(before, afters[index]):
            left_out.append(reason)
        else:
            shared = tuple(map(before.positions.get, afters[index].positions))
            alike.setdefault((before.key, afters[index].key, shared), []).append(index)
    if not alike:
        raise ExplorerError(
            f"No rule can be drafted from {title!r}, because {left_out[0]}; accept its changes as they are."
        )
    ways = sorted(alike.values(), key=len, reverse=True)
    left_out += ["the wiring is yet another"] * sum(map(len, ways[_MOST_CLASSES:]))
    writers = [
        ClassWriter([befores[i] for i in way], [afters[i] for i in way] if afters else [])
        for way in ways[:_MOST_CLASSES]
    ]
    classes = [
        writer.source(name if number == 1 else f"{name}Way{number}")
        for number, writer in enumerate(writers, 1)
    ]

    head = [f"# Drafted from {title!r}."] if title else []
    if len(writers) > 1:
        head.append(f"# Its sites are wired in {len(writers)} ways, and each way has a class.")
    for reason in dict.fromkeys(left_out):
        head += comment(f"This leaves out {count(left_out.count(reason), 'site')}, because {reason}.")
    if any("np." in source for source in classes):
        head += ["import numpy as np", ""]
    imports = set[str]().union(*(writer.imports for writer in writers))
    head.append(f"from explorer import {', '.join(sorted(imports))}")
    return "\n\n\n".join(["\n".join(head), *classes]) + "\n"


def is_finished(source: str) -> bool:
    """Whether a draft can be used as it is, with nothing left for a person to fill in."""
    return UNFINISHED not in map(str.strip, source.splitlines())


def _check_chosen(region: Region) -> None:
    if not region.nodes:
        raise ExplorerError("No node was chosen; name the nodes that the rule should match.")
    for node in region.nodes:
        if node.bodies or not node.outputs or not node.is_valid:
            raise ExplorerError(
                f"A pattern cannot hold {node.label!r} ({node.op}) in this role; leave it out."
            )
        if name := _attribute_without_data(node):
            raise ExplorerError(f"The {name!r} of {node.label!r} is no constant; leave that node out.")
    if stray := _stray(region):
        last = region.nodes[-1]
        raise ExplorerError(
            f"{stray.label!r} does not lead to {last.label!r} through the chosen nodes; add those between."
        )


def _why_no_rule(before: Region, after: Region) -> str:
    if not before.results:
        return "a pattern cannot ask for nodes that nothing reads"
    passed_on = {node.inputs[0] for node in after.nodes if node.is_provisional}.intersection(after.inputs)
    if passed_on and passed_on.isdisjoint(before.inputs):
        return "it reuses an equal value from elsewhere in the model, which a pattern cannot reach"
    if max(len(before.nodes), len(after.nodes)) > MAX_OPERATORS:
        return f"it has more than {MAX_OPERATORS} operators"
    own_functions = protos.functions(before.nodes[-1].scope.graph.skeleton)
    for node in (*before.nodes, *after.nodes):
        proto, function = node.proto, protos.callee(node.proto)
        is_new_function = (
            function in protos.functions(node.scope.graph.skeleton).keys() - own_functions.keys()
        )
        if proto.overload or is_new_function:
            return f"a rule cannot bring the function {proto.op_type!r}"
        if _attribute_without_data(node):
            return f"its {node.op!r} has a subgraph, or another attribute that is no constant"
        # A new node may be of a later opset, for which the rule then waits.
        if not _is_defined(proto) or (not node.is_valid and node in before.nodes):
            return f"its {proto.op_type!r} is not as ONNX defines it"
    return "its nodes do not all lead to one result, as a pattern's must" if _stray(before) else ""


def _stray(region: Region) -> Node | None:
    """A node that does not lead to the last one."""
    feeders = {region.maker(value) for node in region.nodes for value in node.inputs}
    return next((node for node in region.nodes[:-1] if node not in feeders), None)


def _attribute_without_data(node: Node) -> str:
    weights = node.scope.graph.weights
    return next((each.name for each in node.proto.attribute if from_attribute(each, weights) is None), "")


def _is_defined(node: onnx.NodeProto) -> bool:
    """Whether it is of another domain, or some opset has the operator and its attributes."""
    op = protos.op_name(node)
    if not protos.is_standard(op):
        return True
    known = {name for schema in protos.schemas(op) for name in schema.attributes}
    return bool(protos.schemas(op)) and all(attribute.name in known for attribute in node.attribute)
