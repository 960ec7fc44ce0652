"""Some nodes of a model's main graph as a model of their own, which shares the weights' file."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import onnx

from explorer.evidence.reading.flow import names_read_by


class Excerpts:
    """Nodes go by their positions in the main graph."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.whole = model
        self.nodes = list(model.graph.node)
        self.reads = [list(filter(None, dict.fromkeys(names_read_by(node)))) for node in self.nodes]
        self.makers = {name: at for at, node in enumerate(self.nodes) for name in node.output if name}
        self.inputs = {info.name: info for info in model.graph.input}
        self._initializers = {tensor.name: tensor for tensor in model.graph.initializer}

    def needed_for(self, names: Iterable[str], is_given: Callable[[str], bool]) -> list[int]:
        """The nodes that compute these values from the given ones, in order."""
        positions, stack = set[int](), list(names)
        while stack:
            position = self.makers.get(name := stack.pop())
            if position is not None and position not in positions and not is_given(name):
                positions.add(position)
                stack += self.reads[position]
        return sorted(positions)

    def model(
        self,
        positions: Sequence[int],
        inputs: Mapping[str, onnx.ValueInfoProto],
        outputs: Sequence[str],
        also_read: Iterable[str] = (),
    ) -> onnx.ModelProto:
        """With as many of the `inputs` and of the weights as are read."""
        whole, nodes = self.whole, [self.nodes[position] for position in positions]
        read = {*outputs, *also_read}.union(*(self.reads[position] for position in positions))
        read.difference_update(*(node.output for node in nodes))
        model = onnx.ModelProto(
            ir_version=whole.ir_version, opset_import=whole.opset_import, functions=whole.functions
        )
        graph = model.graph
        graph.name = "excerpt"
        graph.node.extend(nodes)
        graph.input.extend(inputs[name] for name in sorted(read) if name in inputs)
        graph.initializer.extend(
            self._initializers[name] for name in sorted(read) if name in self._initializers
        )
        graph.sparse_initializer.extend(t for t in whole.graph.sparse_initializer if t.values.name in read)
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        return model
