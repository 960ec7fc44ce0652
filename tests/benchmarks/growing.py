"""Models that grow in one way each, and the work whose cost must grow no faster."""

import tracemalloc
from functools import partial

from explorer import Session
from explorer.api.session import review_of
from explorer.review.profile import Measure, Profile
from explorer.rulebook.checks import State
from explorer.views.diagrams.model_map import ModelMap
from tests.benchmarks.measuring import in_turns, seconds, table
from tests.helpers import NORM, chain, hardswish, layernorm, model

ENDS = "float[N,4] x", "float[N,4] y"


def _names(number):
    return ["x", *(f"v{i}" for i in range(1, number)), "y"]


def nodes(number):
    original = chain(13 * number)
    return lambda: Session(original, target=24).accept_all()


def many_functions(number):
    names = _names(number)
    header = '<domain: "local", opset_import: ["" : 18]>'
    constants = "".join(
        f"{name} = Constant<value = float {{{n}}}>() " for name, n in (("zero", 0), ("three", 3), ("six", 6))
    )
    definitions = "".join(f"{header} F{i} (x) => (y) {{ {constants} {hardswish()} }}" for i in range(number))
    calls = " ".join(f"{names[i + 1]} = local.F{i}({names[i]})" for i in range(number))
    return model(calls, *ENDS, functions=definitions)


def functions(number):
    original = many_functions(number)
    return lambda: Session(original, target=24).accept_all()


def readers(number):
    """One fill, which every layer expands."""
    names = _names(number)
    layers = " ".join(
        f"e{i} = Expand(fill, wide) {names[i + 1]} = Max({names[i]}, e{i})" for i in range(number)
    )
    body = f"fill = ConstantOfShape<value = float[1] {{0.5}}>(narrow) {layers}"
    original = model(body, constants="int64[2] narrow = {1, 4}, int64[2] wide = {2, 4}")
    return lambda: Session(original, target=24).accept_all()


def changes(number):
    names = _names(number)

    def blocks(activation):
        body = "".join(
            layernorm(names[i], f"n{i}") + activation(f"n{i}", names[i + 1]) for i in range(number)
        )
        return model(body, *ENDS, NORM)

    original, proposal = blocks(hardswish), blocks(lambda x, y: f"{y} = HardSwish({x})")
    return lambda: Session(original, proposal=proposal).accept_all()


def map_and_repeats(number):
    """Layers without names, each with one match and one repeat."""
    names = _names(number)
    layers = "".join(
        f"{hardswish(names[i], f'h{i}')} p{i} = Softplus(h{i}) t{i} = Tanh(p{i}) m{i} = Mul(h{i}, t{i}) "
        f"s{i} = Sin(m{i}) c{i} = Cos({names[i]}) {names[i + 1]} = Max(s{i}, c{i}) "
        for i in range(number)
    )
    review = review_of(Session(model(layers, *ENDS)))
    review.in_state(None, State.READY)

    def work():
        profile = Profile(review)
        ModelMap(profile.sections, profile.sections.whole, profile.sizes(Measure.NODES), {})
        assert profile.repeats()

    return work


WAYS = {"Nodes": nodes, "Functions": functions, "Readers of one value": readers, "Changes": changes}
WAYS["Nodes, for the map and the repeats"] = map_and_repeats


def peak_bytes(work):
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def growth():
    rows = []
    for name, prepare in WAYS.items():
        small, large = prepare(100), prepare(1_000)
        times = in_turns(
            *(partial(seconds, lambda _, work=work: work()) for work in (small, large)), turns=11
        )
        rows.append([name, f"{times[1] / times[0]:.1f}×", f"{peak_bytes(large) / peak_bytes(small):.1f}×"])
    table(["Ten times the", "Time", "Python's peak memory"], *rows)
