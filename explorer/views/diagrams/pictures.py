"""What to draw for a match, a near miss and a rule."""

from collections import defaultdict
from collections.abc import Iterator

from explorer.errors import count
from explorer.graph.constants import constant_of
from explorer.graph.graph import Node, Value
from explorer.graph.proto.types import show_dims
from explorer.matching.search.differences import marked_by
from explorer.matching.sites.bindings import Bindings
from explorer.matching.sites.site import Site
from explorer.review.expanding import Expanded
from explorer.review.index.match import Match
from explorer.review.why import NearMiss
from explorer.rulebook.proposer import Proposer
from explorer.views.diagrams.diagram import Box, Diagram, Look
from explorer.views.diagrams.node_picture import NodePicture, roles_given_by
from explorer.views.diagrams.node_text import ShortTypes
from explorer.views.diagrams.pattern_picture import PatternPicture

_READERS_TO_PICK = 6
_LINE_OF_A_REPEAT, _BETWEEN_TITLES = 44, 4  # In letters.
_MOST_UNUSED = 200  # Nodes outside the site that go with it. The caption counts them all.


def of_match(match: Match) -> list[Diagram]:
    site, edit = match.site, match.preview()
    if edit is None:
        return [pattern(match.proposer, "The rule wants", site.bindings), _of_site(site, {})]
    removed, in_site = set(edit.removed), set(site.nodes)
    # Constants are drawn inside their readers, even those that nodes compute.
    unused = [n for n in edit.removed if n not in in_site and not all(map(constant_of, n.outputs))]
    kept = {node: Look.KEPT for node in site.nodes if node not in removed}
    added = [node for node in edit.added if node.op == "Cast" or not node.is_provisional]
    # A new weight gets a box of its own only where it is a result, so that no new node reads it.
    read = {value for node in edit.definitions for value in node.inputs}
    weights = [node for node in edit.added if node.op == "Constant" and node.outputs[0] not in read]

    short = ShortTypes()
    before = NodePicture(
        f"Before · {count(len(in_site) + len(unused), 'node')}",
        dict.fromkeys([*site.nodes, *unused[:_MOST_UNUSED]], Look.REMOVED) | kept,
        site.type_of,
        short,
        roles_given_by(added),
    )
    is_only_constants = weights and not kept and not added
    size = count(len(weights), "constant") if is_only_constants else count(len(kept) + len(added), "node")
    after = NodePicture(
        f"After · {size}",
        kept | dict.fromkeys([*added, *weights], Look.ADDED),
        site.type_of,
        short,
    )
    hidden = {*edit.removed, *edit.arriving}
    before.add_readers(hidden, edit.rewired)
    after.add_readers(hidden, edit.rewired, edit.passed_on)
    for old, new in _successors([node for node in site.nodes if node in removed], added):
        _stress_differences(before, old, after, new)
    return [before.diagram, after.diagram]


def of_expanded(expanded: Expanded) -> list[Diagram]:
    """Nothing goes or comes, so neither side has the look of a change."""
    node, nodes, type_of = expanded.match.site.root, expanded.nodes, expanded.match.site.type_of
    short = ShortTypes()
    fused = NodePicture("The node", {node: Look.PLAIN}, type_of, short)
    caption = f"Stands for · {count(len(nodes), 'node')}" if nodes else "Does nothing here"
    body = NodePicture(caption, dict.fromkeys(nodes, Look.PLAIN), type_of, short)
    fused.add_readers()
    body.add_readers()
    return [fused.diagram, body.diagram]


def _successors(removed: list[Node], added: list[Node]) -> Iterator[tuple[Node, Node]]:
    """Each node that comes back altered. It has the same result, or is alone of its kind and has the same input."""
    for new in added:
        alike = [old for old in removed if old.op == new.op]
        is_only_one = len(alike) == 1 and [node.op for node in added].count(new.op) == 1
        for old in alike:
            if (is_only_one and old.inputs[:1] == new.inputs[:1]) or old.outputs[:1] == new.outputs[:1]:
                yield old, new


def _stress_differences(before: NodePicture, old: Node, after: NodePicture, new: Node) -> None:
    """Both boxes start with the settings that differ, line for line."""
    old_settings, new_settings = before.settings(old), after.settings(new)
    old_box, new_box = before.box(old), after.box(new)
    for name in old_settings | new_settings:
        was, now = old_settings.get(name), new_settings.get(name)
        if was and now and was.content == now.content:
            continue
        if all(setting.is_routine for setting in (was, now) if setting):
            continue
        if was:
            old_box.stress(was.line, instead_of=was.line)
        elif not before.has_arrow(old, name):
            old_box.stress(f"no {name}")
        if now:
            looks_the_same = was is not None and was.line == now.line
            new_box.stress(f"{now.line}, new values" if looks_the_same else now.line, instead_of=now.line)
        elif not after.has_arrow(new, name):
            new_box.stress(f"no {name}")


def of_near_miss(miss: NearMiss) -> list[Diagram]:
    marks: dict[object, list[int]] = defaultdict(list)
    for number, difference in enumerate(miss.differences, 1):
        for marked in marked_by(difference):
            marks[marked].append(number)
    return [pattern(miss.proposer, "The rule wants", miss.site.bindings, marks), _of_site(miss.site, marks)]


def _of_site(site: Site, marks: dict[object, list[int]]) -> Diagram:
    looks = {node: Look.MARKED if node in marks else Look.PLAIN for node in site.nodes}
    picture = NodePicture("The model has", looks, site.type_of, ShortTypes())
    picture.add_readers()
    for node in site.nodes:
        picture.box(node).marks = marks.get(node, [])
    return picture.diagram


def of_picked(nodes: list[Node]) -> Diagram:
    """With enough neighbours to go on from. It opens on the last of `nodes`."""
    looks = dict.fromkeys(nodes, Look.PLAIN)
    picture = NodePicture(f"Picked · {count(len(nodes), 'node')}", looks, Value.type, ShortTypes())
    picture.add_readers(each=_READERS_TO_PICK)
    for node in picture.neighbours:
        picture.box(node).lines[:0] = picture.lines(node)[:2]
    picture.box(nodes[-1]).is_new = True
    return picture.diagram


def of_repeat(nodes: list[Node]) -> list[Diagram]:
    """Only the operators, each with the shape of its first weight. A long repeat runs on in further lines."""
    lines, numbers, room = list[Diagram](), dict[Node | None, int](), 0
    for node in nodes:
        weight = next(filter(None, map(constant_of, node.inputs)), None)
        title = node.proto.op_type + (f" {show_dims(weight.shape)}" if weight and not weight.key else "")
        if len(title) > room:
            lines.append(Diagram("A repeat"))
            numbers, room = {}, _LINE_OF_A_REPEAT
        room -= len(title) + _BETWEEN_TITLES
        numbers[node] = lines[-1].add(Box(title, Look.PLAIN))
        makers = dict.fromkeys(value.producer for value in node.inputs if value)
        lines[-1].arrows += [(numbers[maker], numbers[node], "") for maker in makers if maker in numbers]
    return lines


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
        picture.diagram.add(Box(rule.name, Look.PLAIN, ["its pattern cannot be drawn"]))
    return picture.diagram
