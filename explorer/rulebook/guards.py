"""What the engine checks for every rule, so that no author has to remember it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from explorer.errors import listed
from explorer.graph.constants import CONSTANT_OPS, constant_of, origin
from explorer.graph.edit import provisional, splice
from explorer.graph.edit.splice import Replacement
from explorer.graph.graph import ORDER, PRODUCER, Node, Value
from explorer.graph.proto import protos
from explorer.matching.build import Builder
from explorer.matching.patterns.arguments import BROADCASTING
from explorer.matching.search import goals
from explorer.matching.sites.matched_value import MatchedValue
from explorer.matching.sites.shape import Shape
from explorer.matching.sites.site import Site

_NAMED_READERS = 3


class Objection(Exception):
    """A guard has failed. The message says what it found, and `node` where, if not at the site's end."""

    def __init__(self, message: str, node: Node | None = None, remedy: str = "") -> None:
        super().__init__(message)
        self.node = node
        self.remedy = remedy


@dataclass(slots=True)
class Built:
    """What a guard judges: a site, and the replacement that was built for it."""

    site: Site
    replacement: Replacement
    builder: Builder
    watched: list[Node]
    read: list[Value]  # The model's values that the replacement reads.


def accepts_types(built: Built) -> None:
    if built.builder.objection:
        raise Objection(built.builder.objection)
    if built.builder.doubt:
        raise built.builder.doubt


def keeps_type(built: Built) -> None:
    for new, old in built.replacement.results.items():
        if (after := new.type()).contradicts(before := built.site.type_of(old)):
            raise Objection(f"{old.name} is {before} and would be {after}")


def constants_fit(built: Built) -> None:
    """`x + 3` has x's shape only if the 3 has no more dimensions than x. What is passed on still broadcasts."""
    site = built.site
    if site.is_computed_as_is:
        return
    for node in site.nodes:
        if node.op not in BROADCASTING:
            continue
        for value in node.inputs:
            if value is None or (value.producer and value.producer.op not in CONSTANT_OPS):
                continue
            known = constant_of(value)
            if not known or not known.shape or value in built.read or value.producer in site.nodes:
                continue
            others = [other for other in node.inputs if other and other is not value]
            if others and not Shape(known.shape).fits_in(MatchedValue(site, others[0]).shape()):
                raise Objection(
                    f"{value.name} is {known.type}, and {node.label} broadcasts "
                    f"{site.type_of(others[0])} to fit it"
                )


def has_no_cycle(built: Built) -> None:
    """A node is replaced if it makes a result, or its altered copy does. Any other stays for as long as it is read."""
    results = built.replacement.results
    replaced = results.values()
    makers = {built.site.root}
    taken_over: list[Value] = []
    makers.update(filter(None, map(PRODUCER, replaced)))
    for twin, original in built.replacement.copies.items():
        taken_over += original.outputs[1:]
        if twin.outputs[0] in results:
            makers.add(original)
    first = min(map(ORDER, makers))
    seen: set[Node] = set()
    for value in built.read:
        if value in replaced:
            raise Objection(f"the replacement reads {value.name}, which it defines")
        if value in taken_over:
            raise Objection(f"the replacement reads {value.name}, which it takes over")
        if value.producer is None or value.producer.order < first or value.producer in makers:
            continue
        stack: list[Node | None] = [value.producer]
        while stack:
            node = stack.pop()
            if node is None or node.order < first or node in seen:
                continue
            if node in makers:
                raise Objection(f"{value.name} is computed from {node.label}")
            seen.add(node)
            built.watched.append(node)
            stack += [v.producer for inner in node.with_nested() for v in inner.inputs if v]


def has_a_place(built: Built) -> None:
    root, replacement = built.site.root, built.replacement
    owner = root.scope.owner
    while owner:  # ONNX Runtime fails to load a SequenceMap whose body holds, say, a HardSwish.
        if owner.op not in ("If", "Loop", "Scan"):
            raise Objection(f"only the bodies of If, Loop and Scan are rewritten, and this is a {owner.op}'s")
        owner = owner.scope.owner
    for value in built.read:
        if value.scope is not root.scope and root.scope.lookup(value.name) is not value:
            raise Objection(f"an inner value hides {value.name}")
    if splice.position(root, replacement, replacement.results) is None:
        raise Objection("one result is read before all inputs are ready")


def keeps_other_outputs(built: Built) -> None:
    replaced = built.replacement.results.values()
    for node in built.site.nodes:
        if len(node.outputs) == 1 or not any(value in replaced for value in node.outputs):
            continue
        if node in built.replacement.copies.values():
            for value in node.outputs[1:]:
                if value in replaced:
                    raise Objection(
                        f"the copy of {node.label} takes over {value.name}, which is also a result"
                    )
            if len(replaced) == 1:  # The copy stands where the node stood, and takes over its other outputs.
                continue
        for value in node.outputs:
            if value not in replaced and (value.users or value.is_output):
                raise Objection(f"{node.label} also makes {value.name}, which is in use", node)


def further_inputs(site: Site) -> list[tuple[Node, int, Value]]:
    """The inputs that only a `...` let through, each with its node and position."""
    return [
        (node, position, value)
        for call, node in site.bindings.played
        if call.is_open
        for position, value in goals.further_inputs(call, node)
    ]


def keeps_further_inputs(built: Built) -> None:
    """Such an input survives if its node does, as itself or as a copy, or if the rule has dealt with it."""
    site, read = built.site, built.read
    surviving = {*built.replacement.copies.values(), *_feeding(site, read)}
    for node, position, value in further_inputs(site):
        is_used = any(each in read or each in site.examined for each in (value, origin(value)))
        if node not in surviving and not (node in site.examined and is_used):
            name = protos.input_name(node.op, node.scope.opset, position)
            raise Objection(
                f"{node.label} also reads {value.name} as its {name}, and the replacement does not",
                node,
                "Give that input a hole in the pattern, or keep it with replace().",
            )


def _feeding(site: Site, values: list[Value]) -> set[Node]:
    """The nodes of the site from which these values are computed."""
    feeding: set[Node] = set()
    needed: set[Value | None] = set(values)
    for node in reversed(site.nodes):
        if needed.intersection(node.outputs):
            feeding.add(node)
            needed.update(node.inputs)
    return feeding


def is_unshared(site: Site, value: Value) -> bool:
    """The check for a part that the pattern marks `unshared`."""
    others = sorted(site.other_readers(value), key=ORDER)
    place = (
        value.producer if value.producer in site.nodes else next(n for n in site.nodes if value in n.inputs)
    )
    if value.is_output:
        raise Objection(f"{value.name} is an output of {value.scope}", place)
    if others:
        names = listed([node.label for node in others], _NAMED_READERS)
        remedy = "The match becomes ready if a rewrite removes the other readers."
        raise Objection(f"{value.name} is also read by {names}", place, remedy)
    return True


def changes_something(built: Built) -> None:
    """Without this, a rule for Identity would replace the Identity before an output by another, for ever."""
    root, new_nodes = built.site.root, built.replacement.nodes
    if (
        root.op == "Identity"
        and len(new_nodes) == 1
        and new_nodes[0].is_provisional
        and new_nodes[0].inputs == root.inputs
    ):
        source, result = root.inputs[0], root.outputs[0]
        if source and result.is_output and not provisional.can_take_name(source, result):
            raise Objection(f"the output {result.name} and {source.name} must both keep their names")


CHANGES_SOMETHING = "the rewrite changes the model"
GUARDS: dict[str, Callable[[Built], None]] = {
    "the replacement accepts these types": accepts_types,
    "the result keeps its type and shape": keeps_type,
    "no constant raises the rank or widens the result": constants_fit,
    "no input of the replacement is computed from the nodes it replaces": has_no_cycle,
    "the replacement has a place in the graph": has_a_place,
    "every output that is in use survives": keeps_other_outputs,
    CHANGES_SOMETHING: changes_something,
}
# Only for a site that has such an input.
FURTHER_INPUT_GUARDS: dict[str, Callable[[Built], None]] = {
    "no input that `...` let through is lost": keeps_further_inputs
}
# These see only a site's nodes, types and sizes, and not what lies around it.
_ALIKE_AT_LIKE_SITES = (accepts_types, keeps_type, constants_fit, keeps_further_inputs)

Guards = Mapping[str, Callable[[Built], None] | None]  # None for one that is known to hold.


def for_a_pattern_at(site: Site) -> Guards:
    return GUARDS | FURTHER_INPUT_GUARDS if further_inputs(site) else GUARDS


def at_like_sites(holding: Guards) -> Guards:
    return {sentence: None if guard in _ALIKE_AT_LIKE_SITES else guard for sentence, guard in holding.items()}
