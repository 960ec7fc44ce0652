"""What to draw for a match, a near miss and a rule."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter

from explorer.errors import ExplorerError, count
from explorer.graph import protos
from explorer.graph.constant_data import Constant
from explorer.graph.constants import constant_of, from_attribute, origin
from explorer.graph.graph import Node, Value
from explorer.graph.types import show_array
from explorer.graph.weights import SMALL
from explorer.matching.bindings import Bindings
from explorer.matching.differences import marked_by
from explorer.matching.site import Site
from explorer.review.match import Match
from explorer.review.why import NearMiss
from explorer.rulebook.proposer import Proposer
from explorer.views.diagram import Box, Diagram, clean
from explorer.views.pattern_picture import PatternPicture

_READERS = 3  # Drawn per value.


def of_match(match: Match) -> list[Diagram]:
    site, edit = match.site, match.preview()
    if edit is None:
        return [
            pattern(match.proposer, "The rule wants", site.bindings),
            _nodes("The model has", site, dict.fromkeys(site.nodes, "plain")),
        ]
    # Constants are drawn inside their readers, even those that nodes compute.
    gone = [n for n in edit.removed if n in site.nodes or not all(map(constant_of, n.outputs))][:40]
    kept = dict.fromkeys((node for node in site.nodes if node not in edit.removed), "kept")
    before = dict.fromkeys([*gone, *(n for n in site.nodes if n not in kept)], "removed") | kept
    added = [node for node in edit.added if not node.is_provisional]
    # A new weight gets a box of its own only where it is a result, so that no new node reads it.
    read = {value for node in edit.definitions for value in node.inputs}
    weights = [node for node in edit.added if node.op == "Constant" and node.outputs[0] not in read]
    after = kept | dict.fromkeys([*added, *weights], "added")
    hidden = {*edit.removed, *edit.arriving}
    before_caption = f"Before · {count(len(before), 'node')}"
    after_caption = f"After · {count(len(kept) + len(added), 'node')}"
    return [
        _nodes(before_caption, site, before, hidden, rewired=edit.rewired),
        _nodes(after_caption, site, after, hidden, rewired=edit.rewired, passed_on=edit.passed_on),
    ]


def of_near_miss(miss: NearMiss) -> list[Diagram]:
    marks: dict[object, list[int]] = defaultdict(list)
    for number, difference in enumerate(miss.differences, 1):
        for marked in marked_by(difference):
            marks[marked].append(number)
    model = _nodes("The model has", miss.site, dict.fromkeys(miss.site.nodes, "plain"), marks=marks)
    return [pattern(miss.proposer, "The rule wants", miss.site.bindings, marks), model]


def pattern(
    rule: Proposer,
    caption: str,
    bindings: Bindings | None = None,
    marks: dict[object, list[int]] | None = None,
) -> Diagram:
    """The spelling that `bindings` chose, and elsewhere the first."""
    picture = PatternPicture(Diagram(caption), bindings or Bindings(), marks or {})
    if rule.pattern:
        picture.draw(rule.pattern.piece)
    else:
        picture.diagram.add(Box(rule.name, "plain", ["its pattern cannot be drawn"]))
    return picture.diagram


def _nodes(
    caption: str,
    site: Site,
    roles: dict[Node, str],
    hidden: set[Node] | None = None,
    marks: dict[object, list[int]] | None = None,
    rewired: Iterable[Node] = (),
    passed_on: dict[Value, Value] | None = None,
) -> Diagram:
    """`rewired` are readers that an edit replaces, and `passed_on` says what they then read for each result."""
    diagram, marks = Diagram(caption), marks or {}
    nodes = sorted(roles, key=attrgetter("order"))
    makers = {value: node for node in nodes for value in node.outputs}
    boxes: dict[Node | Value, int] = {}
    labelled: set[Value] = set()

    def box(node: Node) -> int:
        if node not in boxes:
            role = "marked" if marks.get(node) else roles.get(node, "neighbour")
            lines = _settings(node, makers) if node in roles else [node.label]
            lines += ["stays: used elsewhere"] * (role == "kept")
            boxes[node] = diagram.add(Box(node.op, role, lines, marks.get(node, []), _details(node, site)))
        return boxes[node]

    def arrow(value: Value, head: int) -> None:
        maker, found = makers.get(value) or value.producer, site.type_of(value)
        if maker is None and value not in boxes:
            boxes[value] = diagram.add(
                Box(value.name, "neighbour", ["input"], details=[("Input", _about(value, site))])
            )
        # Inside the site, a type is written only where it changes.
        is_inner = maker in roles and diagram.boxes[head].role != "neighbour"
        is_same = is_inner and maker and any(v and site.type_of(v) == found for v in maker.inputs[:1])
        text = "" if is_same or value in labelled or not found.dtype else str(found)
        labelled.add(value)
        diagram.arrows.append((box(maker) if maker else boxes[value], head, text))

    for node in nodes:
        for value in node.inputs:
            if value and (value in makers or not constant_of(value)):
                arrow(value, box(node))
        box(node)
    for result, value in ({value: value for value in makers} | (passed_on or {})).items():
        readers = _readers(result, rewired, {*roles, *(hidden or ())})
        for reader in readers[:_READERS]:
            arrow(value, box(reader))
        if len(readers) > _READERS:
            arrow(value, diagram.add(Box(f"{len(readers) - _READERS:,} more", "neighbour")))
        if result.is_output:
            output = Box(result.name, "neighbour", ["output"], details=[("Output", _about(result, site))])
            arrow(value, diagram.add(output))
    return diagram


def _readers(value: Value, rewired: Iterable[Node], drawn: set[Node]) -> Sequence[Node]:
    users = dict.fromkeys([*value.users, *(node for node in rewired if value in node.inputs)])
    return sorted((user for user in users if user not in drawn), key=attrgetter("order"))


def _settings(node: Node, makers: dict[Value, Node]) -> list[str]:
    lines = [f"{name} = {known or 'not constant'}" for name, known in _attributes(node)]
    for i, value in enumerate(node.inputs):
        if value and value not in makers and (known := constant_of(value)):
            stored = origin(value)  # The name of a Constant's output says nothing.
            text = str(known) if known.key or stored.producer else f"{clean(stored.name, 20)} {known}"
            lines.append(f"{protos.input_name(node.op, node.scope.opset, i)} = {text}")
    return lines


def _attributes(node: Node) -> list[tuple[str, Constant | None]]:
    return [(str(a.name), from_attribute(a, node.scope.graph.weights)) for a in node.proto.attribute]


def _details(node: Node, site: Site) -> list[tuple[str, str]]:
    rows = [("Node", node.label), ("Operator", node.op)]
    rows += [(name, _data(known) if known else "not constant") for name, known in _attributes(node)]
    for i, value in enumerate(node.inputs[:20]):
        if value:
            rows.append((protos.input_name(node.op, node.scope.opset, i), _about(value, site)))
    return rows + [
        ("Output", f"{value.name}: {site.type_of(value)}") for value in node.outputs[:20] if value.name
    ]


def _about(value: Value, site: Site) -> str:
    known = constant_of(value)
    return f"{value.name}: {site.type_of(value)}" + (
        f" = {_data(known)}" if known and known.size <= SMALL else ""
    )


def _data(known: Constant) -> str:
    try:
        return show_array(known.array, 16) if known.size <= SMALL else str(known)
    except ValueError:
        return "(damaged data)"
    except ExplorerError as error:  # A rule could not compute it.
        return str(error)
