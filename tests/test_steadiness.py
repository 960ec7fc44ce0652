"""Huge, tangled and damaged inputs end promptly, with a result or one sentence."""

import resource
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from random import Random

import onnx
import pytest
from google.protobuf.descriptor import FieldDescriptor

from explorer import ExplorerError, Rule, Session, Tensor, op
from explorer.demo import demo_model
from explorer.rulebook.catalog import installed
from explorer.runtimes.sandbox import NotRun
from tests.helpers import chain, hardswish, model, ops
from tests.seeding import seeds

TESTS = Path(__file__).parent
CATALOG = installed()


def capped(test):
    """Run a function of this file in a process that may use 4 GB and 5 minutes, so that a runaway fails."""

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))

    code = f"from tests.test_steadiness import *; {test.__name__}()"
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=TESTS.parent,
        preexec_fn=limit,
        timeout=300,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


def long_chains():
    session = Session(chain(100_000), CATALOG)
    assert session.accept_all() == 3 * (100_000 // 13)
    steps = "".join(f"v{i + 1} = Neg(v{i}) " for i in range(5_000))
    session = Session(
        model(f"v0 = ConstantOfShape(size) {steps}", "", "float[2] v5000", "int64[1] size = {2}"), CATALOG
    )
    assert session.accept_all("fill") == 5_000 and ops(session.to_proto()) == {"ConstantOfShape": 1}
    backwards = "".join(f"v{i + 1} = Identity(v{i}) " for i in reversed(range(20_000)))
    assert Session(model(f"{backwards} v0 = Identity(six) {hardswish(top='v20000')}"), CATALOG).why_not(
        "hardswish"
    )


def many_readers():
    body = "f = ConstantOfShape(size)" + "".join(f"v{i} = Neg(f) " for i in range(10_000))
    session = Session(model(body + hardswish("x", "y"), constants="int64[1] size = {2}"), CATALOG)
    assert session.matches()[0]._repr_html_() and session.why_not(at="f")
    assert (
        session.accept_all() == 20_001
    )  # Each Neg folds, the fills merge, the last is stored, and a HardSwish.
    assert session.undo()


def commutative_tangle():
    tree = op.Relu(Tensor())
    for _ in range(40):
        tree = tree + op.Add(Tensor(), Tensor())

    class Deep(Rule):
        pattern = tree

        def replacement(self):
            return 0

    ladder = "".join(f"a{i + 1} = Add(a{i}, b{i}) b{i + 1} = Add(b{i}, a{i}) " for i in range(45))
    session = Session(model(f"a0 = Neg(x) b0 = Abs(x) {ladder}", outputs="float[2,4] a45"), [Deep])
    assert session.matches() == []
    assert "too many orders" in session.blocked()[-1].reasons[0]
    assert session.why_not("deep", at="a45") and session.why_not("deep")


def a_trillion_elements():
    huge = "float[1000000,1000000]"
    fill = model(
        "f = ConstantOfShape(size) y = Add(f, two)", "", f"{huge} y", "int64[2] size = {1000000, 1000000}"
    )
    for proto in (fill, model(hardswish(), f"{huge} x", f"{huge} y")):
        session = Session(proto, CATALOG)
        (match,) = session.matches()
        session.accept(match)
        for result in (match.compare(), session.compare()):
            assert result.verdict == "not run" and "1,000,000,000,000 elements" in result.reason, result
        assert session.to_proto().ByteSize() < 1000 and match._repr_html_()


@pytest.mark.slow
@pytest.mark.parametrize("test", [long_chains, many_readers, commutative_tangle, a_trillion_elements])
def test_under_a_cap(test):
    capped(test)


def messages(message):
    yield message
    for field, value in message.ListFields():
        if field.type == FieldDescriptor.TYPE_MESSAGE:
            for inner in value if field.is_repeated else [value]:
                yield from messages(inner)


def damage_a_field(proto, random):
    message = random.choice([message for message in messages(proto) if message.ListFields()])
    field, value = random.choice(message.ListFields())
    first = value[0] if field.is_repeated else value
    odd = {
        str: ["", "x", "y", "Relu", "Clip", "?"],
        bytes: [b"", b"\xff"],
        float: [0.0, float("nan")],
        int: [0, 1, 2, 7, -1, 99, 10**9],
    }
    try:
        if type(first) not in odd or random.random() < 0.3:
            value.pop(random.randrange(len(value))) if field.is_repeated else message.ClearField(field.name)
        elif field.is_repeated:
            value[random.randrange(len(value))] = random.choice(odd[type(first)])
        else:
            setattr(message, field.name, random.choice(odd[type(first)]))
    except ValueError:  # No such member of an enumeration.
        pass


def damage_bytes(data, random):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 3])):
        start = random.randrange(len(data))
        data[start : start + random.choice([1, 1, 1, 1, 9])] = random.randbytes(1)
    return bytes(data)


def damaged_models(seeds):
    originals = [onnx.load(path) for path in sorted(TESTS.glob("cases/*/*.onnxtxt"))] + [demo_model()] * 10
    for seed in seeds:
        random = Random(seed)
        proto = onnx.ModelProto.FromString(data := random.choice(originals).SerializeToString())
        for _ in range(random.choice([1, 2])):
            damage_a_field(proto, random)
        yield seed, damage_bytes(data, random) if seed % 3 == 0 else proto.SerializeToString()


def exercise(data, out):
    session = Session(data, CATALOG)
    for match in [*session.matches(), *session.blocked()][:3]:
        assert str(match) and match._repr_html_()
        with suppress(NotRun):
            match._finding.site_models()
    assert str(session.why_not("hardswish")) and str(session.why_not("fill_scale"))
    session.accept_all()
    session.export(out)
    session.upgrade(21)
    session.accept_all()
    session.export(out)


@seeds(quick=250, full=1500)
def test_damaged_models(seeds, tmp_path):
    exported = 0
    for seed, data in damaged_models(seeds):
        try:
            exercise(data, tmp_path / "out.onnx")
            exported += 1
        except ExplorerError:
            pass
        except Exception as error:
            raise AssertionError(f"seed {seed}") from error
        for file in tmp_path.iterdir():
            assert file.suffix == ".data" or onnx.load(file, load_external_data=False).HasField("graph")
            file.unlink()
    assert 0.2 < exported / len(seeds) < 0.95


def test_damaged_recipes(tmp_path):
    original, refused = (TESTS / "review/keeping/recipes/version1.json").read_bytes(), 0
    session = Session(TESTS / "cases/structure/all_families.onnxtxt")
    for seed in range(400):
        (recipe := tmp_path / "recipe.json").write_bytes(damage_bytes(original, Random(seed)))
        before = session.decisions
        try:
            session.replay(recipe)
        except ExplorerError:
            refused += 1
            assert session.decisions == before
    assert refused > 300
