"""A change as plain nodes, which the sandbox can put into a model in any combination."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import onnx

from explorer.evidence.reading.flow import names_read_by
from explorer.graph.inference.inferred import Place
from explorer.graph.proto import protos


class Patch(NamedTuple):
    """Its nodes read the model's values. All that they make has a name that only this patch uses."""

    place: Place
    nodes: list[onnx.NodeProto]
    results: dict[str, str]  # For each value of the model that it replaces, its own.
    types: list[onnx.ValueInfoProto]  # Of its halves, which inference may not find behind a foreign operator.

    @property
    def reads(self) -> set[str]:
        made = {name for node in self.nodes for name in node.output}
        return {name for node in self.nodes for name in names_read_by(node)} - made

    @property
    def connections(self) -> list[onnx.NodeProto]:
        """The nodes that give its results to the model."""
        return [onnx.helper.make_node("Identity", [own], [name]) for name, own in self.results.items()]


def put_in(bodies: Iterable[tuple[protos.Body, Sequence[Patch]]]) -> None:
    """The replaced nodes stay, with nobody to read them. The new ones come last, so the model has to be sorted."""
    for body, patches in bodies:
        replaced = {name for patch in patches for name in patch.results}
        for node in body.node:
            if not replaced.isdisjoint(node.output):
                node.output[:] = [f"{name} (replaced)" if name in replaced else name for name in node.output]
        for patch in patches:
            body.node.extend([*patch.nodes, *patch.connections])
            body.value_info.extend(patch.types)
