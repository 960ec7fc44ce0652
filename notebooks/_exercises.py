"""The exercises' judges. Each works the truth out, and returns what is wrong with an answer, or None.

Learners keep their copies of the notebooks, so a judge keeps its name and its arguments.
"""

from collections.abc import Callable, Iterable
from itertools import combinations, permutations
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx.reference import ReferenceEvaluator

from explorer import Rule, Session, challenge
from explorer.demo import demo_model
from explorer.graph.proto.types import Array

from ._answers import FLAG, MODEL, NAME, NAMES, NUMBER, RULE, SESSION, WHOLE, in_order
from ._judging import exercise
from ._measure import Inputs, Model, named_output, run


def small_model(body: str) -> str:
    return f"""
        <ir_version: 10, opset_import: ["" : 18]>
        small (float[n] x, float[n] z) => (float[n] y) <float one = {{1}}, float two = {{2}}> {{ {body} }}
    """


@exercise(
    SESSION,
    "The device is a target. And accept_all leaves alone what you have already decided.",
    "The target brought in the GELU and kept the GroupNorm out, and your rejections kept the HardSwishes.",
)
def device(answer: Session) -> str | None:
    result = answer.to_proto()
    if result.graph.output[0].name != demo_model().graph.output[0].name:
        return "That session is not about the demo."
    if answer.opset > 20:
        return f"The result is at opset {answer.opset}, which the device cannot load."
    if fused := {"HardSwish", "HardSigmoid"}.intersection(_operators(result)):
        return f"The result has a {min(fused)} node."
    rest = Session(result, opset=20)
    left = {match.rule for match in rest.matches()} - {match.rule for match in rest.matches("hardswish")}
    return f"The device could also run what {min(left)} makes." if left else None


@exercise(
    in_order("a pair of numbers, (low, high)", NUMBER, NUMBER),
    "Which numbers reach the Clip during that test? A bound that none of them crosses is never tested.",
    "A test speaks only for the inputs that it tried. That is why the rule reads the constants themselves.",
)
def look_alike(answer: tuple[float, float]) -> str | None:
    def gated(low: float, high: float) -> str:
        return small_model(
            f"low = Constant <value_float = {float(low):.9f}> () high = Constant <value_float = {float(high):.9f}> () "
            "three = Add(one, two) six = Add(three, three) shifted = Add(x, three) "
            "gate = Clip(shifted, low, high) product = Mul(x, gate) y = Div(product, six)"
        )

    def mismatch(x: Array) -> str | None:
        got, wanted = (run(model, x=x, z=x) for model in (gated(*answer), gated(0, 6)))
        worst = np.abs(got - wanted).argmax()
        if got[worst] == wanted[worst]:
            return None
        return f"At x = {x[worst]:g} yours gives {got[worst]:.7g}, and HardSwish gives {wanted[worst]:.7g}."

    if caught := mismatch(np.linspace(-2, 5, 29, dtype=np.float32)):
        return f"The test catches that. {caught}"
    return (
        None
        if mismatch(np.array([-10, 10], np.float32))
        else "That passes the test because it is a real HardSwish."
    )


@exercise(
    in_order("a list of four numbers between 1 and 2", *[NUMBER] * 4),
    "Look at the plot. What must be true of a row for the two curves to be far apart?",
    "Ordinary random inputs would almost never have found that row.",
)
def layernorm(answer: list[float], real: Model, look_alike: Model) -> str | None:
    x = np.array(answer, np.float32)
    if not ((x >= 1) & (x <= 2)).all():
        return "All four numbers should be between 1 and 2."
    gap = np.abs(run(real, x=x[None]) - run(look_alike, x=x[None])).max()
    return None if gap > 0.5 else f"On that row the outputs differ by {gap:.2g} at most."


@exercise(
    in_order(
        "a shape and a number of groups, such as ((1, 4, 3, 3), 2)", in_order("a shape", *[WHOLE] * 4), WHOLE
    ),
    "What must divide what for the Reshape to run? And what does a GroupNorm put into a group?",
    "The Reshape only counts numbers, so it can cut a channel in two. A condition of the rule asks for whole channels.",
)
def grouping(answer: tuple[Iterable[int], int], build: Callable[..., Model]) -> str | None:
    shape, groups = tuple(map(int, answer[0])), int(answer[1])
    if min(*shape, groups) < 1 or prod(shape) > 100_000:
        return "Keep every number above 0, and the tensor under 100,000 elements."
    if (numbers := prod(shape[1:])) % groups:
        return f"That does not run: an image's {numbers} numbers do not make {groups} equal groups."
    if Session(build(shape, groups), opset=21).matches("groupnorm"):
        return "That is a real GroupNorm, and the rule fuses it."
    return None


@exercise(
    NAMES,
    "Ask of each bias: is it the same in every run, and does adding it change nothing at all?",
    "Identity hides nothing, and -0.0 is zero. A tiny bias is still a bias, and a default is no constant.",
)
def zero_bias(answer: list[str], model: Model) -> str | None:
    truth = {node for match in Session(model).matches("zero_bias") for node in match.nodes}
    if extra := set(answer) - truth:
        return f"{min(extra)!r} is no node whose bias can go."
    return "Those can go, but there are more." if truth - set(answer) else None


@exercise(
    NAMES,
    "A step folds only while its input is still a fill. Which step ends that, and which may go before it?",
    "Two steps now fold into the fill. The rules never reorder steps, so how a model is written matters.",
)
def reordering(answer: Iterable[str], chain: Callable[..., Model], order: list[str]) -> str | None:
    def result(steps: Iterable[str]) -> list[list[float]]:
        return list(run(chain(list(steps)), size=np.array([1, 3], np.int64)).tolist())

    def folds(steps: Iterable[str]) -> int:
        return Session(chain(list(steps))).accept_all("fill")

    if sorted(answer) != sorted(order):
        return f"Name each of these steps once: {', '.join(order)}."
    if (got := result(answer)) != (wanted := result(order)):
        return f"That changes the result, from {wanted[0]} to {got[0]}."
    best = max(folds(steps) for steps in permutations(order) if result(steps) == wanted)
    return None if folds(answer) == best else "The result is the same, but more steps can fold."


@exercise(
    MODEL,
    "Ask Session(broken).why_not('layernorm'), and mend each difference that it lists.",
    "Both edits change what the model computes. With a real model, first find out which was meant.",
)
def debugging(answer: Model) -> str | None:
    session = Session(answer, opset="auto")
    if session.matches("layernorm"):
        ranks = [len(value.type.tensor_type.shape.dim) for value in session.to_proto().graph.input]
        return (
            None if ranks == [2] else "That is a LayerNorm, but of another input. Mend the text of `broken`."
        )
    misses = session.why_not("layernorm")
    return str(misses[0].differences[0]) if misses else "Nothing in that model resembles LayerNorm."


@exercise(
    RULE,
    "Start from a copy of Leaky. Which parts of the formula may vary from site to site, and which may not?",
    "It fuses both orders of the Add, agrees with the original, and leaves two look-alikes alone.",
)
def rule(answer: type[Rule]) -> str | None:
    def review(absolute: str, addends: str) -> Session:
        body = f"size = Abs({absolute}) total = Add({addends}) y = Div(x, total)"
        return Session(small_model(body), rules=[answer], opset="auto")

    for session in (review("x", "one, size"), review("x", "size, one")):
        if not session.matches() and (blocked := session.blocked()):
            return f"The pattern fits, but the rule cannot rewrite the site. {' '.join(blocked[0].reasons)}"
        if not (matches := session.matches()):
            return f"It does not match x / (1 + |x|). {session.why_not()!r}"
        if (comparison := matches[0].compare()).verdict != "agrees":
            return f"It matches, but the replacement is not the same function. {comparison}"
        session.accept(matches[0])
        if _operators(session.to_proto()) != ["Softsign"]:
            return "It agrees, but the result should be one Softsign."
    look_alikes = {"x / (2 + |x|)": review("x", "two, size"), "x / (1 + |z|)": review("z", "one, size")}
    return next((f"It also matches {text}." for text, other in look_alikes.items() if other.matches()), None)


@exercise(
    SESSION,
    "What does accept_all do with a site that you have already decided?",
    "The recipe of this session records the rejection too, so a replay keeps that site as it is.",
)
def published(answer: Session) -> str | None:
    nodes = answer.to_proto().graph.node
    left = [node.name for node in nodes if node.op_type == "Sqrt"]
    if not any("embeddings" in name for name in left):
        return "The embeddings' LayerNorm is fused, and should stay."
    if len(left) > 1:
        return f"{len(left)} LayerNorms are still spelled out, and only one should be."
    unbiased = sum(node.op_type == "LayerNormalization" and len(node.input) < 3 for node in nodes)
    return f"{unbiased} fused nodes have not taken in their bias." if unbiased else None


@exercise(
    in_order('a name and a fault, such as ("a", "values")', NAME, NAME),
    "Review the quiz as we did the model above. A comparison that differs has a reason.",
    "Its epsilon has four axes, so the sum has four too. The fused node keeps only the number, and gives three.",
)
def optimiser(answer: tuple[str, str], model: Model) -> str | None:
    name, word = answer
    faults = {"value": "values", "shape": "shape", "type": "type", "dtype": "type"}
    if not (fault := faults.get(word.strip().lower().removesuffix("s"))):
        return f'The fault should be "values", "shape" or "type", not {word!r}.'
    session = Session(model, optimizer="onnxruntime")
    changes = {change.nodes[-1]: change for change in session.matches()}
    if name not in changes:
        return f"ONNX Runtime makes no change at {name!r}."
    if (verdict := changes[name].compare().verdict) != "differs":
        return f"The verdict on the change at {name} is {verdict!r}."
    session.accept(changes[name])
    inputs = {"x": np.zeros((2, 3, 4), np.float32)}
    before, after = (named_output(each, name, inputs) for each in (model, session.to_proto()))
    truth = "shape" if before.shape != after.shape else "type" if before.dtype != after.dtype else "values"
    return None if fault == truth else f"That change is the wrong one, but the fault is not in its {fault}."


@exercise(
    in_order("five rows of five, each entry 0 or 1", *[in_order("a row", *[FLAG] * 5)] * 5),
    "Go through the rows of the text's tokens. Which keys would each see if the text stood alone?",
    "The text stands two places later, and the rotary embedding does not mind, since only distances count.",
)
def padding(answer: ArrayLike, decoder: Model) -> str | None:
    random = np.random.default_rng(0)
    padded = {name: random.normal(size=(1, 2, 5, 8)).astype(np.float32) for name in "qkv"}
    text_first = {name: np.roll(array, -2, axis=2) for name, array in padded.items()}
    positions = np.arange(5, dtype=np.float32).reshape(1, 5, 1)
    alone = run(decoder, **text_first, positions=positions, mask=np.tri(5, dtype=bool))
    yours = run(decoder, **padded, positions=positions, mask=np.array(answer, bool))
    for token in (2, 3, 4):
        if (gap := np.abs(yours[:, :, token] - alone[:, :, token - 2]).max()) > 1e-4:
            return f"The output of token {token} is up to {gap:.2g} away from what it is in the text alone."
    return None


@exercise(
    NAMES,
    "Go by each layer's harm to the output, and not by its own error. Errors add up.",
    "Each layer but one is good enough alone. It is the sum of their errors that sets the limit.",
)
def quantise(answer: list[str], model: Model, quantised: Model, inputs: Inputs) -> str | None:
    needed_db = 30
    session = Session(model, proposal=quantised)
    changes = {change.nodes[-1]: change for change in session.matches()}
    expected = run(model, **inputs)

    def signal_to_noise(layers: Iterable[str]) -> float:
        session.accept(*(changes[layer] for layer in layers))
        noise = run(session.to_proto(), **inputs) - expected
        session.undo()
        return float(20 * np.log10(np.linalg.norm(expected) / np.linalg.norm(noise)))

    chosen = set(answer)
    if unknown := chosen - set(changes):
        return f"There is no layer called {min(unknown)!r}."
    if chosen and (reached := signal_to_noise(chosen)) < needed_db:
        return f"With those layers the whole model has only {reached:.1f} dB."
    if any(signal_to_noise(layers) >= needed_db for layers in combinations(changes, len(chosen) + 1)):
        return "That is precise enough, but more layers can be quantised."
    return None


@exercise(
    RULE,
    "Read the counterexample's separation, add one condition, and challenge the rule again.",
    "It takes the ordinary sites, and a challenge finds nothing. Its example showed neither fault.",
)
def breaking(answer: type[Rule]) -> str | None:
    def site(kind: str, factor: float) -> str:
        return f"""
            <ir_version: 8, opset_import: ["" : 17]>
            site ({kind}[2, 3] x) => ({kind}[2, 1] y) <{kind} factor = {{{factor}}}>
            {{ scaled = Mul(x, factor) y = ReduceMax <axes = [-1]> (scaled) }}
        """

    for kind, factor in (("float", 2), ("float", 0.125), ("double", 30)):
        session = Session(site(kind, factor), rules=[answer])
        session.accept(*session.matches())
        if _operators(session.to_proto()) != ["ReduceMax", "Mul"]:
            return f"It should still move a factor of {factor} behind the ReduceMax of a {kind} tensor."
    traps, x = [site("float", -2), site("int8", 2)], [[1, 2, 100], [3, 2, 1]]
    (outcome,) = challenge(answer, models=traps, inputs={"x": x}, seconds=1)
    return None if outcome.verdict == "holds" else str(outcome)


@exercise(
    RULE,
    "Try a large x. Which value becomes infinite, and what happens to it next? Dividing by infinity is harmless.",
    "An overflow does no harm where the formula turns it into the right limit. Infinity over infinity has none.",
)
def lowering(answer: type[Rule]) -> str | None:
    original = small_model("y = Tanh(x)")
    with TemporaryDirectory() as folder:
        device = Path(folder, "device.toml")
        device.write_text('opset = 13\nwithout = ["Tanh", "Sigmoid"]')
        session = Session(original, rules=[answer], target=device)
    session.accept_all()
    if left := session.in_the_way():
        return f"{left[0].op} is still in the way."
    if Session(original, rules=[answer]).matches():
        return "It is offered even where Tanh is not in the way."
    x = np.array([0, 0.5, -0.5, 3, -3, 50, -50, 100, -100, 1e30, -1e30], np.float32)
    got, wanted = (run(model, x=x, z=x) for model in (session.to_proto(), original))
    wrong = np.flatnonzero(~np.isclose(got, wanted, atol=1e-6))
    return next(
        (f"At x = {x[i]:g} yours gives {got[i]:.7g}, and Tanh gives {wanted[i]:.7g}." for i in wrong), None
    )


@exercise(
    NUMBER,
    "Float16 has a largest number, and also a smallest. What matters is the squares, of both rows.",
    "The squares of both rows now fit. With rows that lie much further apart, no factor would do.",
)
def overflow(answer: float, scaled_norm: Callable[[float], str], quiet: Array, loud: Array) -> str | None:
    needed_db = 40
    if answer <= 0:
        return "The factor has to be positive."
    model = onnx.parser.parse_model(scaled_norm(float(answer)))
    session = Session(model, optimizer="float16")
    session.accept_all()
    in_float16 = ReferenceEvaluator(session.to_proto())
    for name, row in (("loud", loud), ("quiet", quiet)):
        expected = run(scaled_norm(1), x=row)
        with np.errstate(all="ignore"):
            (found,) = in_float16.run(None, {"x": row})
            reached = 20 * np.log10(np.linalg.norm(expected) / np.linalg.norm(found - expected))
        if not np.isfinite(found).all():
            return f"On the {name} row the output is not finite."
        if reached < needed_db:
            return f"On the {name} row the output has only {reached:.0f} dB."
    return None


def _operators(model: onnx.ModelProto) -> list[str]:
    return [node.op_type for node in model.graph.node]
