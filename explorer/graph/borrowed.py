"""The functions and domains of another model, for the nodes that are taken over from it."""

from __future__ import annotations

from typing import NamedTuple

import onnx

from explorer.graph.proto import protos

MAKER = "proposal"  # What such a node's metadata names as its rule.


def is_from_a_proposal(node: onnx.NodeProto) -> bool:
    return any(
        entry.key == protos.MADE_BY and entry.value.split()[-1:] == [MAKER] for entry in node.metadata_props
    )


def drop_functions_no_longer_called(model: onnx.ModelProto, original: onnx.ModelProto) -> None:
    """As when their calls were inlined. One that the original did not call either stays."""
    functions = protos.functions(model)
    called = set(protos.called_from([original.graph], protos.functions(original)))
    uncalled = [function for key, function in functions.items() if key not in called]
    left_over = called.difference(protos.called_from([model.graph, *uncalled], functions))
    protos.remove(model.functions, lambda f: (f.domain, f.name, f.overload) in left_over)


class Borrowed(NamedTuple):
    """What another model defines and imports."""

    functions: dict[protos.FunctionKey, onnx.FunctionProto]
    opsets: dict[str, int]

    @classmethod
    def of(cls, model: onnx.ModelProto) -> Borrowed:
        return cls(protos.functions(model), protos.opsets(model))

    def add_what_is_used(self, model: onnx.ModelProto) -> None:
        """Give a model those of them that its nodes use and it lacks."""
        known = set(protos.functions(model))
        bodies: list[protos.Body] = [model.graph, *model.functions]
        for body in bodies:  # The list grows.
            for node in protos.nodes(body):
                if protos.callee(node) in self.functions and protos.callee(node) not in known:
                    known.add(protos.callee(node))
                    model.functions.append(self.functions[protos.callee(node)])
                    bodies.append(model.functions[-1])
                    model.ir_version = max(model.ir_version, 8)  # The first that has functions.
                if node.domain in self.opsets:
                    for owner in (model, body if isinstance(body, onnx.FunctionProto) else model):
                        if node.domain and node.domain not in protos.opsets(owner):
                            owner.opset_import.add(domain=node.domain, version=self.opsets[node.domain])
