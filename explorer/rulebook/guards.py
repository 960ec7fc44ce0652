"""What the engine checks for every rule, so that no author has to remember it."""

from collections.abc import Callable
from typing import NamedTuple

from explorer.graph import provisional, splice
from explorer.graph.constants import constant_of
from explorer.graph.index import Node, Value
from explorer.graph.splice import Replacement
from explorer.matching.build import Builder
from explorer.matching.site import Operand, Site
from explorer.matching.sizes import Shape
from explorer.matching.slots import BROADCASTING


class Objection(Exception):
    """A guard has failed. The message says what it found."""


class Subject(NamedTuple):
    site: Site
    replacement: Replacement
    builder: Builder
    watched: list[Node]

    def read(self) -> list[Value]:
        """The model's values that the replacement reads."""
        return [value for node in self.replacement.nodes for value in node.inputs if value and value.name]


def accepts_types(subject: Subject) -> None:
    if subject.builder.objection:
        raise Objection(subject.builder.objection)
    if subject.builder.doubt:
        raise subject.builder.doubt


def keeps_type(subject: Subject) -> None:
    for new, old in subject.replacement.results.items():
        if (after := new.type()).contradicts(before := subject.site.type_of(old)):
            raise Objection(f"{old.name} is {before} and would be {after}")


def constants_fit(subject: Subject) -> None:
    """`x + 3` has x's shape only if the 3 has no more dimensions than x. What is passed on still broadcasts."""
    site = subject.site
    for node in site.nodes:
        if node.op in BROADCASTING:
            for value in node.inputs:
                known = constant_of(value)
                if (
                    value
                    and known
                    and known.shape
                    and value not in subject.read()
                    and value.producer not in site.nodes
                ):
                    others = [other for other in node.inputs if other and other is not value]
                    if others and not Shape(known.shape).fits_in(Operand(site, others[0]).shape):
                        raise Objection(
                            f"{value.name} is {known.type}, and {node.label} broadcasts "
                            f"{site.type_of(others[0])} to fit it"
                        )


def has_no_cycle(subject: Subject) -> None:
    site = subject.site
    first, replaced = site.nodes[0].order, subject.replacement.results.values()
    seen: set[Node] = set()
    for value in subject.read():
        if value in replaced:
            raise Objection(f"the replacement reads {value.name}, which it defines")
        if value.producer in subject.replacement.copies.values() and value is not value.producer.outputs[0]:  # type: ignore[union-attr]
            raise Objection(f"the replacement reads {value.name}, which it takes over")
        stack = [] if value.producer in site.nodes else [value.producer]
        while stack:
            node = stack.pop()
            if node is None or node.order < first or node in seen:
                continue
            if node in site.nodes:
                raise Objection(f"{value.name} is computed from {node.label}")
            seen.add(node)
            subject.watched.append(node)
            stack += [v.producer for inner in node.with_nested() for v in inner.inputs if v]


def has_a_place(subject: Subject) -> None:
    root, replacement = subject.site.root, subject.replacement
    owner = root.scope.owner
    while owner:  # ONNX Runtime fails to load a SequenceMap whose body holds, say, a HardSwish.
        if owner.op not in ("If", "Loop", "Scan"):
            raise Objection(f"only the bodies of If, Loop and Scan are rewritten, and this is a {owner.op}'s")
        owner = owner.scope.owner
    for value in subject.read():
        if value.scope is not root.scope and root.scope.lookup(value.name) is not value:
            raise Objection(f"an inner value hides {value.name}")
    if splice.position(root, replacement, replacement.results) is None:
        raise Objection("one result is read before all inputs are ready")


def keeps_other_outputs(subject: Subject) -> None:
    replaced = subject.replacement.results.values()
    for node in {value.producer for value in replaced}:
        if node and len(node.outputs) > 1 and node not in subject.replacement.copies.values():
            for value in node.outputs:
                if value not in replaced and (value.users or value.is_output):
                    raise Objection(f"{node.label} also makes {value.name}, which is in use")


def changes_something(subject: Subject) -> None:
    """Without this, a rule for Identity would replace the Identity before an output by another, for ever."""
    root, drafts = subject.site.root, subject.replacement.nodes
    if (
        root.op == "Identity"
        and len(drafts) == 1
        and drafts[0].is_provisional
        and drafts[0].inputs == root.inputs
    ):
        source, result = root.inputs[0], root.outputs[0]
        if source and result.is_output and not provisional.can_take_name(source, result):
            raise Objection(f"the output {result.name} and {source.name} must both keep their names")


CHANGES_SOMETHING = "the rewrite changes the model"
GUARDS: dict[str, Callable[[Subject], None]] = {
    "the replacement accepts these types": accepts_types,
    "the result keeps its type and shape": keeps_type,
    "no constant raises the rank or widens the result": constants_fit,
    "no input of the replacement is computed from the nodes it replaces": has_no_cycle,
    "the replacement has a place in the graph": has_a_place,
    "every output that is in use survives": keeps_other_outputs,
    CHANGES_SOMETHING: changes_something,
}
