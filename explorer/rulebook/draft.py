"""Drafting a rule's source from chosen nodes of a model."""

import keyword
from collections import Counter
from operator import attrgetter

from explorer.errors import ExplorerError
from explorer.graph import protos
from explorer.graph.constants import Constant, constant_of, from_attribute
from explorer.graph.index import Node, Value
from explorer.graph.types import is_float, numpy_dtype
from explorer.matching import literals
from explorer.matching.pieces import Literal

_INFIX = {"Add": "+", "Sub": "-", "Mul": "*", "Div": "/"}


def draft(chosen: list[Node], name: str) -> str:
    """Whatever comes from the model is written through `repr`, so it stays data."""
    if not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
        raise ExplorerError(f"{name!r} cannot name a rule's class; choose a name such as MyRule.")
    nodes = sorted(set(chosen), key=attrgetter("order"))
    _check(nodes)
    names: dict[Value, str] = {}
    taken: Counter[str] = Counter()
    holes, steps, copies, used = list[str](), list[str](), list[str](), {"Expr", "Rule", "op"}

    def fresh(stem: str) -> str:
        taken[stem] += 1
        return stem if taken[stem] == 1 else f"{stem}_{taken[stem]}"

    def hole(known: Constant | None, example: object = None) -> str:
        kind = "Const" if known else "Tensor"
        used.add(kind)
        holes.append(
            f"{(label := fresh('weight' if known else 'x'))} = {kind}({f'example={example}' if example else ''})"
        )
        return label

    def argument(value: Value | None) -> tuple[str, bool]:
        """The text, and whether it is the name of a hole."""
        if value is None:
            return "None", False
        if value not in names:
            known, dims = constant_of(value), value.type().shape or ()
            if known and (text := _literal(known)):
                return text, False
            names[value] = hole(known, tuple(dim if isinstance(dim, int) else 2 for dim in dims))
        return names[value], value.producer not in nodes

    for node in nodes:
        arguments = list(map(argument, node.inputs))
        keywords = {}
        for attribute in node.proto.attribute:
            known = from_attribute(attribute, node.scope.graph.weights)
            if known is None:
                raise ExplorerError(
                    f"The {attribute.name!r} of {node.label!r} is no constant; leave that node out."
                )
            text = _literal(known)
            keywords[attribute.name] = (text, False) if text else (hole(known), True)
        stem = node.proto.op_type.lower() if _is_name(node.proto.op_type.lower()) else "step"
        names[node.outputs[0]] = label = "pattern" if node is nodes[-1] else fresh(f"{stem}_out")
        for lines, prefix in ((steps, ""), (copies, "self.")):
            texts = [prefix * is_hole + text for text, is_hole in arguments]
            pairs = {key: prefix * is_hole + text for key, (text, is_hole) in keywords.items()}
            lines.append(f"{label} = {_call(node, texts, pairs)}")
    copies[-1] = copies[-1].replace("pattern = ", "return ", 1)
    return "\n".join([
        f"from explorer import {', '.join(sorted(used))}", "", "",
        f"class {name}(Rule):",
        '    """Say in one sentence what this rule does."""', "",
        *(f"    {line}" for line in (*holes, *steps)), "",
        "    def replacement(self) -> Expr:",
        "        # This builds the same nodes again. Put the fused form here.",
        *(f"        {line}" for line in copies), "",
    ])  # fmt: skip


def _check(nodes: list[Node]) -> None:
    if not nodes:
        raise ExplorerError("No node was chosen; name the nodes that the rule should match.")
    read = {value for node in nodes for value in node.inputs}
    for node in nodes:
        if (
            node.bodies
            or not node.outputs
            or node.op.startswith("invalid.")
            or read.intersection(node.outputs[1:])
        ):
            raise ExplorerError(
                f"A pattern cannot hold {node.label!r} ({node.op}) in this role; leave it out."
            )
        if node is not nodes[-1] and node.outputs[0] not in read:
            raise ExplorerError(
                f"{node.label!r} does not lead to {nodes[-1].label!r} through the chosen nodes; add those between."
            )


def _literal(known: Constant) -> str | None:
    """The shortest text that matches a small constant."""
    if not known.key or (len(known.shape) > 1 and known.size != 1) or known.size == 0:
        return None
    array = known.array.reshape(()) if len(known.shape) > 1 else known.array
    if array.dtype.kind == "U":
        return repr(array.tolist())
    if array.dtype.kind not in "biuf" or (is_float(numpy_dtype(known.dtype)) and known.size > 1):
        return None
    items = [float(str(item)) if array.dtype.kind == "f" else item.item() for item in array.flat]
    text = repr(items if array.ndim else items[0])
    is_finite = "inf" not in text and "nan" not in text
    return text if is_finite and literals.holds(Literal(items if array.ndim else items[0]), known) else None


def _is_name(text: str) -> bool:
    return text.isidentifier() and text.isascii() and not keyword.iskeyword(text) and not text.startswith("_")


def _call(node: Node, arguments: list[str], keywords: dict[str, str]) -> str:
    if (
        node.op in _INFIX
        and not keywords
        and any(text[0].isalpha() and text not in ("True", "False") for text in arguments)
    ):
        return f" {_INFIX[node.op]} ".join(arguments)
    if schema := protos.schema(node.op, node.scope.opset):
        # A position means what it does in the newest opset, so name the inputs that have moved since.
        newest = [formal.name for formal in protos.schemas(node.op)[-1].inputs]
        own = [formal.name for formal in schema.inputs]
        first = next(
            (i for i, name in enumerate(own) if name in newest and newest.index(name) != i), len(arguments)
        )
        arguments, keywords = (
            arguments[:first],
            dict(zip(own[first:], arguments[first:], strict=False)) | keywords,
        )
    domain = f"op[{node.proto.domain!r}]" if "." in node.op else "op"
    op_type = node.proto.op_type
    function = f"{domain}.{op_type}" if _is_name(op_type) else f"getattr({domain}, {op_type!r})"
    pairs = [f"{key}={text}" if _is_name(key) else f"**{{{key!r}: {text}}}" for key, text in keywords.items()]
    return f"{function}({', '.join([*arguments, *pairs])})"
