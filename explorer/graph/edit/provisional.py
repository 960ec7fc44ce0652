"""Three kinds of node that rewrites leave in the index, and that an export does without.

A provisional *Constant* holds a weight that a rewrite made. It is exported as an initializer.

A provisional *Identity* gives an output its name after the node that made it was removed. On export, the
node that makes the Identity's input takes that name over, if it can. One that only wide nodes read, which no edit
copies, is passed by: on export they read its input.

A provisional *Cast* stands at the border of a change to 16-bit floats. Where a half is cast to float and back, its
readers read the half on export, and so does a node that only measures the float.

Doing this only on export means that no decision renames a value. Match ids and recipes depend on the names.
"""

import onnx

from explorer.graph.element_types import dtype_of
from explorer.graph.graph import ORDER, Graph, Node, Scope, Value
from explorer.graph.proto import protos
from explorer.graph.proto.types import HALVES
from explorer.graph.storage.weights import stays_inside


def can_take_name(value: Value, output: Value) -> bool:
    """Whether `value` could be renamed to what `output` is called."""
    scope = output.scope
    if value.producer is None or value.scope is not scope or value.is_output:
        return False
    return not (_has_namesake_inside(value) or _has_namesake_inside(output))


def _has_namesake_inside(value: Value) -> bool:
    """A subgraph may reuse a name that its outer scope defines only later, or as one of its inputs."""
    scopes = value.scope.graph.scopes.values()
    return any(value.name in inner.values and inner.is_inside(value.scope) for inner in scopes)


def left_out(graph: Graph) -> set[Node]:
    """The provisional nodes that are no nodes in an export."""
    constants = {node for node in graph.provisional if node.op == "Constant" and _can_be_initializer(node)}
    copies = {node for node in graph.provisional if node.op == "Identity"}
    passed_by = set(filter(_can_be_passed_by, copies))
    candidates = copies - passed_by
    identities: dict[Value, Node] = {}
    for node in sorted(candidates, key=ORDER):
        if (source := node.inputs[0]) and can_take_name(source, node.outputs[0]):
            identities.setdefault(source, node)  # A value can take only one name.
    # A subgraph need not declare the type of an output, and onnx infers none from an initializer.
    inner_outputs = {
        node
        for node in constants
        if (node.outputs[0].is_output or node.outputs[0] in identities) and _has_untyped_output(node.scope)
    }
    return (constants - inner_outputs) | set(identities.values()) | passed_by | _idle_casts(graph)


def _idle_casts(graph: Graph) -> set[Node]:
    casts = {node for node in graph.provisional if node.op == "Cast"}
    idle = set()
    for widening in casts:
        half, result = widening.inputs[0], widening.outputs[0]
        if (
            half is None
            or dtype_of(half) not in HALVES
            or _has_namesake_inside(half)
            or _has_namesake_inside(result)
        ):
            continue
        idle |= {
            reader
            for reader in casts.intersection(result.users)
            if dtype_of(reader.outputs[0]) == dtype_of(half)
            and not (reader.outputs[0].is_output or _has_namesake_inside(reader.outputs[0]))
        }
        if not result.is_output and all(user in idle or user.op in protos.MEASURING for user in result.users):
            idle.add(widening)
    return idle


def _half_behind(idle_cast: Node, dropped: set[Node]) -> str:
    value = idle_cast.inputs[0]
    assert value
    while (
        (maker := value.producer)
        and maker.op == "Cast"
        and (maker in dropped or dtype_of(value) not in HALVES)
    ):
        value = maker.inputs[0]
        assert value
    return value.name


def _can_be_passed_by(identity: Node) -> bool:
    source, result = identity.inputs[0], identity.outputs[0]
    if source is None or result.is_output or not any(user.is_wide for user in result.users):
        return False
    return not (_has_namesake_inside(source) or _has_namesake_inside(result))


def _has_untyped_output(scope: Scope) -> bool:
    if scope.owner is None:
        return False
    _, subgraph = protos.subgraphs(scope.owner.proto)[scope.owner.bodies.index(scope)]
    return any(not info.type.WhichOneof("value") for info in subgraph.output)


def exported_node_count(graph: Graph) -> int:
    return len(graph) - len(left_out(graph))


def _can_be_initializer(constant: Node) -> bool:
    scope = constant.scope
    if _has_namesake_inside(constant.outputs[0]):
        return False
    if scope.graph.skeleton.ir_version < 4:  # An initializer must be an input too, which a subgraph's cannot.
        return scope.is_main
    return scope.owner is not None or scope.is_main  # The rest are function bodies, which have none.


def settle(scope: Scope, body: protos.Body, dropped: set[Node]) -> None:
    """Take the nodes in `dropped` out of `body`, which is a snapshot of `scope`, and out of its subgraphs."""
    nodes = scope.in_order()
    for node, proto in zip(nodes, body.node, strict=True):
        if node.bodies:
            for inner, (_, subgraph) in zip(node.bodies, protos.subgraphs(proto), strict=True):
                settle(inner, subgraph, dropped)
    provisional = [(node, proto) for node, proto in zip(nodes, body.node, strict=True) if node.is_provisional]
    copies = [(node, proto) for node, proto in provisional if node.op == "Identity" and node in dropped]
    sources = {proto.output[0]: proto.input[0] for node, proto in copies if _can_be_passed_by(node)}
    casts = (node for node, _ in provisional if node.op == "Cast" and node in dropped)
    sources |= {node.outputs[0].name: _half_behind(node, dropped) for node in casts}
    if sources:
        _rename(body, sources)
    new_names = {proto.input[0]: proto.output[0] for node, proto in copies if not _can_be_passed_by(node)}
    if new_names:
        _rename(body, new_names)
    for node, proto in provisional:
        if node.op == "Constant":
            _settle_constant(scope.graph, proto, body if node in dropped else None)
    if any(node in dropped for node, _ in provisional):
        kept = [proto for node, proto in zip(nodes, body.node, strict=True) if node not in dropped]
        del body.node[:]
        body.node.extend(kept)


def _rename(body: protos.Body, new_names: dict[str, str]) -> None:
    for node in protos.nodes(body):
        for names in (node.input, node.output):
            if not new_names.keys().isdisjoint(names):
                names[:] = [new_names.get(name, name) for name in names]
    protos.remove(body.value_info, lambda info: info.name in new_names)
    if isinstance(body, onnx.GraphProto):
        protos.remove(body.quantization_annotation, lambda note: note.tensor_name in new_names)


def _settle_constant(graph: Graph, constant: onnx.NodeProto, home: protos.Body | None) -> None:
    """Work out a small weight now, and store the weight in `home` if there is one."""
    tensor = constant.attribute[0].t
    if stays_inside(tensor.data_type, tensor.dims):
        tensor.CopyFrom(graph.weights.hold("", graph.weights.lazy(tensor)))
    if isinstance(home, onnx.GraphProto):
        tensor.name = constant.output[0]
        home.initializer.append(tensor)
        if graph.skeleton.ir_version < 4:
            home.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
