"""Random programs that compute with shapes: what is claimed of them holds in ONNX Runtime, also for sizes 0 and 1."""

from contextlib import suppress
from itertools import product
from random import Random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from explorer import Footing, Session
from explorer.api.session import review_of
from explorer.graph.evaluation.facts import Arguments
from explorer.graph.evaluation.size_rules import result_shapes
from explorer.graph.evaluation.symbols import Symbols, is_at_least
from explorer.graph.sizes.derivation import fact_of
from tests.helpers import model, noise, runner
from tests.rules.test_properties import default_session
from tests.seeding import seeds

INPUTS = {"x": ["A", "B", 4], "z": ["A", "C", 4], "m": ["B"]}
USUAL = {"A": 2, "B": 3, "C": 3}


def feed(sizes):
    return {name: abs(noise(*[sizes.get(size, size) for size in shape])) for name, shape in INPUTS.items()}


class Program:
    """It grows by random steps, and keeps those that run for the usual sizes."""

    def __init__(self, seed):
        self.random, self.nodes, self.constants = Random(seed), [], []
        self.shapes = {name: array.shape for name, array in feed(USUAL).items()}
        while len(self.shapes) < 10:
            known = len(self.nodes)
            name = self.step()
            try:
                self.shapes[name] = runner(self.model([name]))(feed(USUAL))[0].shape
            except Exception:
                del self.nodes[known:]

    def pick(self, *options):
        return self.random.choice(options)

    def add(self, op, *inputs, **attributes):
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        self.nodes.append(helper.make_node(op, names, [name := f"v{len(self.nodes)}"], **attributes))
        return name

    def constant(self, numbers):
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.array(numbers, np.int64), name))
        return name

    def size(self, wanted):
        """A list of one number, which is `wanted` for the usual sizes."""
        places = [
            (name, i) for name, shape in self.shapes.items() for i, n in enumerate(shape) if n == wanted
        ]
        if places and self.pick(0, 1, 1, 1):
            name, axis = self.pick(*places)
            return self.pick(
                lambda: self.add("Shape", name, start=axis, end=axis + 1),
                lambda: self.add("Unsqueeze", self.add("Gather", self.add("Shape", name), axis), [0]),
                lambda: self.add("Slice", self.add("Shape", name), [axis], [axis + 1]),
            )()
        factors = [factor for factor in (2, 3) if wanted > factor and wanted % factor == 0]
        if factors and self.pick(0, 1, 1):
            return self.add("Mul", self.size(factors[0]), self.size(wanted // factors[0]))
        if wanted in (1, 2, 3) and self.pick(0, 0, 1):
            return self.add(
                *self.pick(("Div", self.size(2 * wanted), [2]), ("Sub", self.size(wanted + 1), [1]))
            )
        return self.constant([wanted])

    def target(self, shape):
        sizes = list(shape) or [1]
        at = self.random.randrange(len(sizes))
        merged = int(np.prod(sizes[at : at + 2]))
        sizes[at : at + 2] = self.pick(sizes[at : at + 2], sizes[at : at + 2][::-1], [merged], [1, merged])
        parts = [self.size(size) for size in sizes]
        parts[self.random.randrange(len(parts))] = self.pick(parts[0], parts[-1], [-1], [-1], [0])
        return self.add("Concat", *self.pick(parts, [self.size(size) for size in sizes]), axis=0)

    def expansion(self, shape):
        """As TorchScript writes `expand`, where -1 keeps a size."""
        parts = [self.pick(self.size(size if size > 1 else 3), [-1]) for size in (1, *shape)]
        target = self.add("Concat", *parts, axis=0)
        return self.add("Where", self.add("Equal", target, -1), 1, target)

    def step(self):
        a, b = self.pick(*list(self.shapes)[-3:]), self.pick(*self.shapes)
        shape = self.shapes[a]
        axis = self.random.randrange(-len(shape), len(shape)) if shape else 0
        return self.pick(
            *[lambda: self.add("Reshape", a, self.target(shape), allowzero=self.pick(0, 0, 1))] * 6,
            lambda: self.add("Expand", a, self.expansion(shape)),
            lambda: self.add("Add", a, b),
            lambda: self.add("Compress", a, self.add("Greater", "m", self.add("Cast", 0, to=1)), axis=axis),
            lambda: self.add("MatMul", a, self.add("Transpose", b)),
            lambda: self.add("Concat", a, b, axis=axis),
            lambda: self.add("Transpose", a, perm=self.random.sample(range(len(shape)), len(shape)) or [0]),
            lambda: self.add(self.pick("Unsqueeze", "Squeeze", "ReduceSum"), a, [axis]),
            lambda: self.add("Flatten", a, axis=axis),
            lambda: self.add("Pad", a, [self.pick(0, 0, 1) for _ in 2 * shape]),
            lambda: self.add(
                "Pad", a, self.add("Concat", [0], self.size(2), axis=0), self.add("Cast", 0, to=1), [axis]
            ),
            lambda: self.add("Slice", a, [self.pick(0, 1, -1)], self.size(self.pick(2, 3)), [axis]),
            lambda: self.add("Cast", self.add("Range", 0, self.add("Squeeze", self.size(3)), 1), to=1),
        )()

    def model(self, outputs):
        inputs = [helper.make_tensor_value_info(name, 1, shape) for name, shape in INPUTS.items()]
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "program", inputs, results, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def runs(run):
    """The sizes 0 and 1, a Compress that finds nothing, and namesakes that differ."""
    feeds = [feed(dict(zip("ABC", sizes, strict=True))) for sizes in product((0, 1, 3), repeat=3)]
    usual = feed(USUAL)
    others = [{"m": -usual["m"]}, {"m": noise(1)}, {"x": noise(1, 3, 4)}, {"z": noise(1, 3, 4)}]
    for given in [usual, *feeds, *(usual | other for other in others)]:
        with suppress(Exception):
            yield given, run(given)


def breaks_the_standard(nodes, arrays):
    """With allowzero, a target may not hold both 0 and -1. ONNX Runtime then makes up a size."""
    literal = (node for node in nodes if any(a.name == "allowzero" and a.i for a in node.attribute))
    return any({0, -1} <= set(arrays[node.input[1]].tolist()) for node in literal if node.input[1] in arrays)


def joins_misfits(nodes, arrays):
    """ONNX Runtime lets an empty input of a Concat differ on the other axes, and may leave the result unwritten."""
    for node in nodes:
        if node.op_type == "Concat":
            shapes = [arrays[name].shape for name in node.input if name in arrays]
            if len({tuple(np.delete(shape, node.attribute[0].i)) for shape in shapes}) > 1:
                return True
    return False


@seeds(quick=12, full=300)
def test_sizes_that_are_claimed_equal_are_equal(seeds):
    for seed in seeds:
        program = Program(seed)
        names = [node.output[0] for node in program.nodes]
        proto = program.model(names)
        values = review_of(Session(proto)).graph.scopes[""].values
        for (given, arrays), footing in product(
            list(runs(runner(proto))), (Footing.PROVED, Footing.NOT_EMPTY)
        ):
            if footing is Footing.NOT_EMPTY and not all(array.size for array in given.values()):
                continue
            if breaks_the_standard(program.nodes, dict(zip(names, arrays, strict=True))):
                continue
            found = {}
            for name, array in zip(names, arrays, strict=True):
                shape, content, _ = fact_of(values[name], footing)
                pairs = [] if shape is None else list(zip(shape, array.shape, strict=True))
                pairs += [] if content is None else zip(content.ravel().tolist(), array.flat, strict=True)
                for claim, actual in pairs:
                    expected = claim if isinstance(claim, int) else found.setdefault(claim, actual)
                    assert actual == expected and not is_at_least(claim, int(actual) + 1), (
                        f"seed {seed}, {name}\n{onnx.printer.to_text(proto)}"
                    )


@seeds(quick=12, full=300)
def test_a_cleaned_program_runs_wherever_the_original_does(seeds):
    for seed in seeds:
        program = Program(seed)
        proto = program.model(list(program.shapes)[-2:])
        session = Session(proto, target=24)
        session.accept_all()
        result = session.to_proto()
        story = f"seed {seed}\n{onnx.printer.to_text(proto)}\n{onnx.printer.to_text(result)}"
        names = [node.output[0] for node in program.nodes]
        seen = [
            (given, dict(zip(names, arrays, strict=True)))
            for given, arrays in runs(runner(program.model(names)))
        ]
        trials = [
            (given, [arrays[info.name] for info in proto.graph.output])
            for given, arrays in seen
            if not (
                breaks_the_standard(program.nodes, arrays) or joins_misfits(program.nodes, given | arrays)
            )
        ]
        assert trials
        for open_session in (runner, default_session):
            before, after = open_session(proto), open_session(result)
            for given, expected in trials:
                # A default session may refuse an empty input that the caller passes.
                is_fair = open_session is runner or all(array.size for array in given.values())
                if is_fair and gives(before, given, expected):
                    assert gives(after, given, expected), (story, [a.shape for a in given.values()])


def gives(run, given, expected):
    with suppress(Exception):
        pairs = zip(run(given), expected, strict=True)
        return all(a.shape == b.shape and np.allclose(a, b, atol=1e-3) for a, b in pairs)
    return False


def test_a_size_that_a_reshape_may_copy_instead_is_another_size():
    """For B = 0 the target's first entry copies A."""
    body = "b = Shape<start = 1>(x)  t = Concat<axis = 0>(b, b)  y = Reshape(x, t)"
    values = review_of(Session(model(body, "float[A,B] x", "float[?,?] y"))).graph.scopes[""].values
    (_, length), (first, second) = fact_of(values["x"]).shape, fact_of(values["y"]).shape
    assert second == length != first


@pytest.mark.parametrize(
    ("body", "inputs", "known"),
    [
        ("y = ConvTranspose<group = 2, strides = [2]>(x, w)", {"x": (3, 4, 5), "w": (4, 3, 2)}, [3, 6, None]),
        ("y = STFT(x, step, , length)", {"x": (3, 16)}, [3, None, None, 2]),
        ("y = Pad(x, pads)", {"x": (3, 4, 5)}, [3, None, 5]),
    ],
)
def test_the_axes_that_an_operator_keeps(body, inputs, known):
    declared = ", ".join(f"float{list(shape)} {name}" for name, shape in inputs.items())
    constants = "int64 step = {2}, int64 length = {4}, int64[6] pads = {0, 1, 0, 0, 0, 0}"
    proto = model(body, declared, "float y", constants)
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    node = review_of(Session(proto)).graph.main.values["y"].producer
    given = Arguments(node, [value and fact_of(value) for value in node.inputs], Symbols())
    (result,) = runner(proto)({name: noise(*shape) for name, shape in inputs.items()})
    assert list(result_shapes(given)[0]) == known
    assert all(size in (None, real) for size, real in zip(known, result.shape, strict=True))
