"""Finding and accepting beside onnxscript, and asking why not."""

from functools import partial
from itertools import pairwise
from statistics import mean

import onnx
import onnx_ir as ir

from explorer import Session
from explorer.api.session import review_of
from explorer.graph.sizes.derivation import Derivation
from tests.benchmarks.files import python
from tests.benchmarks.measuring import in_turns, ms, seconds, table
from tests.benchmarks.peers import FIRST_FAMILIES, pass_for, pass_for_every_family

TWO_FAMILIES = ["hardswish", "layernorm"]
OUR_FIRST_RUN = f"""
from explorer import Session
{{prelude}}
times = [clock()]
session = Session(proto, rules={TWO_FAMILIES})
times.append(clock())
assert session.accept_all()
"""
THEIR_FIRST_RUN = f"""
from tests.benchmarks.peers import ir, pass_for
{{prelude}}
times = [clock()]
model = ir.from_proto(onnx.shape_inference.infer_shapes(proto, data_prop=True))
times.append(clock())
assert pass_for({TWO_FAMILIES})(model).modified
"""


def loader(path, **options):
    """It makes sessions with the shapes that a scan needs inferred, and with nothing else of that scan."""
    scanned = Session(path, **options)
    scanned.matches()
    graph = review_of(scanned).graph
    efforts = sorted(graph.inferences._inferred)
    derived = {
        make: [(value.scope.path, value.name) for value in known._facts]
        for make, known in graph._tables.items()
        if isinstance(known, Derivation)
    }

    def load():
        session = Session(path, **options)
        graph = review_of(session).graph
        for effort in efforts:
            graph.inferences.at(effort)
        for make, values in derived.items():
            for scope, name in values:
                graph.table(make).fact(graph.scopes[scope].values[name])
        return session

    return load


def loaded_by_them(path):
    return ir.from_proto(onnx.shape_inference.infer_shapes(onnx.load(path), data_prop=True))


def speed(models, chains):
    for title, options, rewrite in (
        ("every rule and the target 24", {"target": 24}, pass_for_every_family()),
        (", ".join(FIRST_FAMILIES), {"rules": FIRST_FAMILIES}, pass_for(FIRST_FAMILIES)),
    ):
        rows, totals = [], []
        for name, path in (models | chains).items():
            load = loader(path, **options)
            measures = [
                partial(seconds, rewrite, partial(loaded_by_them, path)),
                partial(seconds, Session.matches, load),
            ]
            if name in chains:
                measures.append(partial(seconds, Session.accept_all, load))
            theirs, find, *both = in_turns(*measures, turns=1 if name == "100,000" else 7)
            rows.append(
                [name, ms(theirs), f"{theirs / find:.1f}×", f"{theirs / both[0]:.1f}×" if both else ""]
            )
            totals += both
        factors = " and then ".join(f"{large / small:.1f}" for small, large in pairwise(totals))
        print(f"\nWith {title}, ten times the nodes take {factors} times as long to find and accept.")
        table(
            ["Model", "onnxscript's pass", "Finding is faster by", "Finding and accepting is faster by"],
            *rows,
        )


def first_run(path):
    """Each in a fresh process that has done its imports and loaded the proto.

    Python's next full collection is due after up to eleven lesser ones. Whether it falls into a run makes a quarter
    of the time, so this is the mean over all eleven starting points.
    """

    def since_each_time(code, collections):
        start = f"import gc, onnx; from time import perf_counter as clock; proto = onnx.load({str(path)!r})"
        code = code.format(prelude=f"gc.collect(); [gc.collect(1) for _ in range({collections})]")
        return map(float, python(f"{start}{code}print(*(clock() - each for each in times))")[1].split())

    rounds = [(*since_each_time(OUR_FIRST_RUN, n), *since_each_time(THEIR_FIRST_RUN, n)) for n in range(11)]
    ours, accepting, theirs, their_pass = map(mean, zip(*rounds, strict=True))
    table(
        ["The first run", "Explorer", "onnxscript", "Faster by"],
        ["From a loaded proto", ms(ours), ms(theirs), f"{theirs / ours:.1f}×"],
        [
            "Our `accept_all` alone, and their pass alone",
            ms(accepting),
            ms(their_pass),
            f"{their_pass / accepting:.1f}×",
        ],
    )


def why_not(path):
    session = Session(path)
    session.blocked()
    asks = [partial(seconds, session.why_not, lambda rule=rule: rule) for rule in (None, *session.rules)]
    everything, *each = in_turns(*asks, turns=3)
    times = dict(zip((rule.name for rule in session.rules), each, strict=True))
    slowest = max(times, key=times.get)
    print(
        f"\n`why_not` on Kokoro: {ms(times['layernorm'])} for layernorm; {ms(times[slowest])} for the slowest, "
        f"{slowest}; {ms(everything)} for all at once."
    )
