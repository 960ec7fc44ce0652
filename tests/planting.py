"""Planting one fault at a time in the matches of a whole model, and reading what why-not says of it."""

from itertools import product
from typing import NamedTuple

import onnx
from onnx import helper, numpy_helper

from explorer import Session
from explorer.rulebook.catalog import installed

CATALOG = installed()
FAMILIES = ("attention", "rotary", "layernorm", "rmsnorm", "gelu")
MOST_PLACES = 5  # Inputs, outputs or attributes of one node.
STAND_INS = dict.fromkeys(("Add", "Sub", "Mul", "Div", "Pow"), "Max")
STAND_INS |= dict.fromkeys(("Sqrt", "Erf", "Tanh", "Neg", "Cos", "Sin", "Reciprocal"), "Softsign")
STAND_INS |= {"Softmax": "LogSoftmax", "ReduceMean": "ReduceMax", "IsNaN": "IsInf"}


class Planting:
    """A copy of a model. Each method named after a kind of fault plants one, and returns the nodes to blame."""

    def __init__(self, model, names):
        self.model = onnx.ModelProto()
        self.model.CopyFrom(model)
        self.graph = self.model.graph
        del self.graph.value_info[:]
        self.nodes = {node.name: node for node in self.graph.node if node.name in names}
        self.makers = {name: node for node in self.graph.node for name in node.output}

    def number(self, name):
        """The data of a short constant."""
        maker = self.makers.get(name)
        tensors = [tensor for tensor in self.graph.initializer if tensor.name == name]
        if maker and maker.op_type == "Constant" and maker.attribute[0].name == "value":
            tensors = [maker.attribute[0].t]
        is_short = tensors and len(tensors[0].dims) <= 1 and sum(tensors[0].dims) <= 8
        return numpy_helper.to_array(tensors[0]) if is_short else None

    def redirect(self, old, new):
        readers = [node for node in self.graph.node if old in node.input]
        for node in readers:
            node.input[:] = [new if name == old else name for name in node.input]
        return {node.name for node in readers}

    def twins(self, node, settings):
        """Where two nodes must agree, such as the factors of the cosines and the sines, either is the wrong one."""
        alike = [other for other in self.nodes.values() if other.op_type == node.op_type]
        return {other.name for other in alike if settings(other) == settings(node)}

    def extra_node(self, node, place):
        if place >= len(node.output):
            return None
        self.redirect(node.output[place], "planted")
        op = "Not" if node.op_type == "IsNaN" else "Abs"
        extra = helper.make_node(op, [node.output[place]], ["planted"], "extra")
        self.graph.node.insert(list(self.graph.node).index(node) + 1, extra)
        return {"extra"}

    def missing_node(self, node, place):
        """Only where nothing else goes with it, since that would be several missing nodes."""
        inner = [name for name in node.input if name in self.makers and self.makers[name].name in self.nodes]
        is_output = any(value.name in node.output for value in self.graph.output)
        if place or len(set(inner)) > 1 or len(node.output) > 1 or is_output:
            return None
        kept = (inner or [name for name in node.input if self.number(name) is None] or node.input)[0]
        readers = self.redirect(node.output[0], kept)
        self.graph.node.remove(node)
        return readers if readers & self.nodes.keys() else {self.makers[kept].name}

    def wrong_operator(self, node, place):
        """Where ONNX has no other operator for the same shapes, it is one of another domain."""
        if place:
            return None
        if node.op_type in STAND_INS:
            node.op_type = STAND_INS[node.op_type]
        else:
            node.domain = "planted"
            self.model.opset_import.append(helper.make_opsetid("planted", 1))
        return {node.name}

    def wrong_constant(self, node, place):
        if place >= len(node.input) or (number := self.number(node.input[place])) is None:
            return None
        blamed = self.twins(node, lambda other: [str(self.number(name)) for name in other.input])
        wrong = number + 1 if number.dtype.kind == "f" else number - 1
        self.graph.initializer.append(numpy_helper.from_array(wrong.astype(number.dtype), "planted"))
        node.input[place] = "planted"
        return blamed

    def wrong_value(self, node, place):
        """In place of a short constant, or of a value that the match reads twice. Of two readers, either is wrong."""
        name = node.input[place] if place < len(node.input) else ""
        readers = [other.name for other in self.nodes.values() for read in other.input if read == name]
        number = self.number(name)
        if not name or (number is None and len(readers) == 1):
            return None
        kind = onnx.TensorProto.FLOAT, None
        if number is not None:
            kind = helper.np_dtype_to_tensor_dtype(number.dtype), number.shape
        self.graph.input.append(helper.make_tensor_value_info("planted", *kind))
        node.input[place] = "planted"
        return set(readers) if number is None and len(readers) == 2 else {node.name}

    def wrong_attribute(self, node, place):
        if place >= len(node.attribute):
            return None
        attribute, blamed = node.attribute[place], self.twins(node, lambda other: list(other.attribute))
        if attribute.name == "perm":
            attribute.ints[:] = [*attribute.ints[1:], attribute.ints[0]]
        elif attribute.name == "axes":
            attribute.ints[:] = [0]
        elif attribute.name == "to":
            attribute.i = onnx.TensorProto.DOUBLE
        elif attribute.type == onnx.AttributeProto.INT and attribute.name != "num_outputs":
            attribute.i = int(not attribute.i)
        else:
            return None
        return blamed

    def swapped_pair(self, node, place):
        if (
            place
            or node.op_type not in ("Sub", "Div", "Pow", "MatMul", "Concat")
            or len(set(node.input)) != 2
        ):
            return None
        node.input.reverse()
        return {node.name}

    def wrong_output(self, node, place):
        maker = self.makers.get(node.input[place]) if place < len(node.input) else None
        if not maker or maker.name not in self.nodes or len(maker.output) != 2:
            return None
        node.input[place] = next(name for name in maker.output if name != node.input[place])
        return {node.name}


KINDS = ("extra node", "missing node", "wrong operator", "wrong constant", "wrong value", "wrong attribute")
KINDS += ("swapped pair", "wrong output")


class Trial(NamedTuple):
    rule: str
    kind: str
    node: str
    outcome: str  # "still matches", "blocked", "named", "named otherwise" or "misnamed"
    said: str = ""


class Fault(NamedTuple):
    kind: str
    op: str
    blamed: set[str]
    neighbours: set[str]

    def is_told_by(self, difference):
        """Where the pattern can do without a node, another operator there is just as truly an extra node."""
        if difference.kind == self.kind == "missing node" and difference.summary == f"no {self.op}":
            return True
        kinds = (self.kind, "extra node") if self.kind == "wrong operator" else (self.kind,)
        return difference.kind in kinds and difference.node in self.blamed

    def looks_like(self, difference):
        """A gap can leave the very graph that another fault would: without its scale, a norm ends in the bias's Add."""
        return self.kind == "missing node" and difference.node in self.neighbours


def trials(model, folder):
    """Each kind of fault at each node of each rule's last match of each size. Earlier layers share its values."""
    nodes = {node.name: node for node in model.graph.node}
    file = folder / "planted.onnx"
    onnx.save(model, file, save_as_external_data=True, location="weights")  # The copies share the weights.
    sound = Session(file, CATALOG)
    last = {(m.rule, len(m.nodes)): m for family in FAMILIES for m in unblocked(sound, family)}
    known = {rule: set(map(str, sound.why_not(f"rule:{rule}"))) for rule, _ in last}
    for match in last.values():
        for name, kind in product(match.nodes, KINDS):
            for place in range(MOST_PLACES):
                planting = Planting(model, match.nodes)
                if blamed := getattr(planting, kind.replace(" ", "_"))(planting.nodes[name], place):
                    file.write_bytes(planting.model.SerializeToString())
                    fault = Fault(kind, nodes[name].op_type, blamed, neighbours(model, nodes[name]))
                    yield Trial(match.rule, kind, name, *judged(file, match, fault, known[match.rule]))


def neighbours(model, node):
    reads, makes = set(node.input), set(node.output)
    return {other.name for other in model.graph.node if reads & {*other.output} or makes & {*other.input}}


def assert_all_named(found, rules):
    """`rules` must be among those that lost a match, so that there was something to name."""
    misnamed = [f"{t.kind} at {t.node}. {t.said}" for t in found if t.outcome == "misnamed"]
    assert not misnamed, "\n".join(misnamed)
    assert rules <= {trial.rule for trial in found if trial.outcome == "named"}


def unblocked(session, rule):
    return [*session.matches(rule), *(match for match in session.blocked(rule) if match.state == "waiting")]


def judged(file, match, fault, known):
    """The first news in the rule's list must be the fault alone, and so must the answer at the faulty node."""
    session, rule, end = Session(file, CATALOG), f"rule:{match.rule}", match.nodes[-1]
    for nodes in (set(other.nodes) for other in unblocked(session, rule)):
        # With another number over its root, a norm ends a step earlier, and has that number as its scale.
        if end in nodes or fault.blamed <= nodes < set(match.nodes):
            return ("still matches",)
    listed = [miss for miss in session.why_not(rule) if str(miss) not in known]
    if any(miss.match and end in miss.nodes for miss in listed):
        return ("blocked",)
    there = next((name for name in reversed(match.nodes) if name in fault.blamed), min(fault.blamed))
    firsts = [answers[0] if answers else None for answers in (listed, session.why_not(rule, there))]
    said = f"Everywhere: {firsts[0]}\nAt {there}: {firsts[1]}"
    if not all(first and len(first.differences) == 1 for first in firsts):
        return "misnamed", said
    others = [first.differences[0] for first in firsts if not fault.is_told_by(first.differences[0])]
    if not others:
        return ("named",)
    return "named otherwise" if all(map(fault.looks_like, others)) else "misnamed", said
