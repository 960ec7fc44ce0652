"""The exercises' judges. Each works the truth out, and returns what is wrong with an answer, or None.

Learners keep their copies of the notebooks, so a judge keeps its name and its arguments.
"""

from collections.abc import Callable, Iterable
from itertools import combinations
from typing import NamedTuple

import numpy as np
import onnx

from explorer import ExplorerError, Rule, Session
from explorer.errors import suggest

from ._answers import MODEL, NAME, NAMES, NUMBER, RULE, SESSION, WHOLE, Answer, in_order, several
from ._measure import Inputs, Model, named_output, run

Judge = Callable[..., str | None]


class Exercise(NamedTuple):
    """How to judge an answer, and what to say if it is wrong or right."""

    judge: Judge
    wanted: Answer
    hint: str
    praise: str

    def fault(self, answer: object, given: Iterable[object]) -> str | None:
        if answer is None:
            return "There is no answer to check."
        if not self.wanted.fits(answer):
            return f"The answer should be {self.wanted.words}."
        try:
            return self.judge(answer, *given)
        except ExplorerError as error:
            return f"That answer cannot be used. {error}"


_EXERCISES: dict[str, Exercise] = {}


def check(exercise: str, answer: object, *given: object) -> None:
    """Say whether the answer is right, with a hint if it is wrong or None. `given` is what the exercise is about."""
    if exercise not in _EXERCISES:
        advice = suggest(exercise, _EXERCISES, "keep the name that the lesson gives.")
        raise ExplorerError(f"There is no exercise {exercise!r}; {advice}")
    task = _EXERCISES[exercise]
    fault = task.fault(answer, given)
    print(f"Not yet. {fault}\nHint: {task.hint}" if fault else f"Right. {task.praise}")


def _exercise(wanted: Answer, hint: str, praise: str) -> Callable[[Judge], Judge]:
    def register(judge: Judge) -> Judge:
        _EXERCISES[judge.__name__] = Exercise(judge, wanted, hint, praise)
        return judge

    return register


def _small_model(body: str) -> str:
    return f"""
        <ir_version: 10, opset_import: ["" : 18]>
        small (float[n] x, float[n] z) => (float[n] y) <float one = {{1}}, float two = {{2}}> {{ {body} }}
    """


@_exercise(
    NAME,
    'Ask session.why_not("hardswish"), and read the numbered sentence.',
    "That Clip stops at 5 instead of 6, so the block computes another function.",
)
def tour(answer: str, session: Session) -> str | None:
    at_fault = {difference.node for miss in session.why_not("hardswish") for difference in miss.differences}
    return None if answer in at_fault else f"The rule has no complaint about a node called {answer!r}."


@_exercise(
    in_order("a pair of numbers, (alpha, beta)", NUMBER, NUMBER),
    "Move the division inside the clip: clip((x + 3) / 6, 0, 1). Write 1 / 6, not a rounded number.",
    "PyTorch writes HardSwish this way before opset 14, and hardswish_from_hardsigmoid fuses it.",
)
def hardswish(answer: tuple[float, float]) -> str | None:
    alpha, beta = map(float, answer)
    yours = _small_model(f"gate = HardSigmoid <alpha = {alpha:.9f}, beta = {beta:.9f}> (x) y = Mul(x, gate)")
    if Session(yours).matches("hardswish_from_hardsigmoid"):
        return None
    x = np.linspace(-6, 6, 49, dtype=np.float32)
    got, wanted = (run(model, x=x, z=x) for model in (yours, _small_model("y = HardSwish(x)")))
    worst = np.abs(got - wanted).argmax()
    return f"At x = {x[worst]:g} yours gives {got[worst]:.7g}, and HardSwish gives {wanted[worst]:.7g}."


@_exercise(
    in_order("a list of four numbers between 1 and 2", *[NUMBER] * 4),
    "Epsilon matters when the variance is about as small as it is. Bring the four numbers close together.",
    "Ordinary random inputs would almost never have found that row.",
)
def layernorm(answer: list[float], real: Model, look_alike: Model) -> str | None:
    x = np.array(answer, np.float32)
    if not ((x >= 1) & (x <= 2)).all():
        return "All four numbers should be between 1 and 2."
    gap = np.abs(run(real, x=x[None]) - run(look_alike, x=x[None])).max()
    return None if gap > 0.5 else f"On that row the outputs differ by {gap:.2g} at most."


@_exercise(
    several("a list of whole numbers", WHOLE),
    "Each group must hold whole channels. Try Session(group_norm((1, 6, 2, 2), 4), opset=21).blocked().",
    "The number of groups must divide the number of channels. The others run, but cut a channel in two.",
)
def groupnorm(answer: list[int], build: Callable[..., Model]) -> str | None:
    runnable = [groups for groups in range(1, 25) if 24 % groups == 0]
    truth = {n for n in runnable if Session(build((1, 6, 2, 2), n), opset=21).matches("groupnorm")}
    if extra := set(answer) - truth:
        return f"With {min(extra)} groups the rule finds nothing to fuse."
    missing = len(truth - set(answer))
    if not missing:
        return None
    others = "1 other number does" if missing == 1 else f"{missing} other numbers do"
    return f"Those fuse, but {others} too." if len(answer) else f"There are {missing} numbers that fuse."


@_exercise(
    NAMES,
    "A bias must be exactly zero, and out of the caller's reach. Session(quiz).why_not('zero_bias') explains.",
    "Identity hides nothing, and -0.0 is zero. A tiny bias is still a bias, and a default is no constant.",
)
def zero_bias(answer: list[str], model: Model) -> str | None:
    truth = {node for match in Session(model).matches("zero_bias") for node in match.nodes}
    if extra := set(answer) - truth:
        return f"{min(extra)!r} is no node whose bias can go."
    return "Those can go, but there are more." if truth - set(answer) else None


@_exercise(
    WHOLE,
    "Take one step at a time, in integers. ONNX divides toward zero, where Python's // rounds down.",
    "-7 / 2 is -3 in ONNX, so the rule has to compute as the runtime would.",
)
def fill(answer: int, model: Model) -> str | None:
    return None if answer == run(model).flat[0] else f"The model's output is not filled with {answer!r}."


@_exercise(
    MODEL,
    "Ask Session(broken).why_not('layernorm'), and mend each difference that it lists.",
    "Both edits change what the model computes. With a real model, first find out which was meant.",
)
def debugging(answer: Model) -> str | None:
    session = Session(answer, opset="auto")
    if session.matches("layernorm"):
        return None
    misses = session.why_not("layernorm")
    return str(misses[0].differences[0]) if misses else "Nothing in that model resembles LayerNorm."


@_exercise(
    RULE,
    "The pattern is the formula, with op.Abs(x) for |x|. Use the same hole twice, and write the 1 as a number.",
    "It fuses both orders of the Add, agrees with the original, and leaves two look-alikes alone.",
)
def rule(answer: type[Rule]) -> str | None:
    def review(absolute: str, addends: str) -> Session:
        body = f"size = Abs({absolute}) total = Add({addends}) y = Div(x, total)"
        return Session(_small_model(body), rules=[answer], opset="auto")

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


@_exercise(
    SESSION,
    "Upgrade, reject the first of matches('layernorm'), and then accept all. A rejected site is left alone.",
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


@_exercise(
    in_order('a name and a fault, such as ("a", "values")', NAME, NAME),
    'Compare each change of Session(quiz, optimizer="onnxruntime"), and read the reason of the one that differs.',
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


@_exercise(
    WHOLE,
    "Each match that waits says which opset it needs, and its picture says how many nodes go and come.",
    "The GELU is fused. The RMSNorms and the attention stay spelled out, since their operators came later.",
)
def transformer(answer: int, model: Model) -> str | None:
    session = Session(model, target=21)
    session.accept_all()
    left = len(_operators(session.to_proto()))
    if answer == left:
        return None
    return f"{'More' if left > answer else 'Fewer'} nodes than that are left."


@_exercise(
    NAMES,
    "Accept one layer at a time, the least noisy first. Compare the whole after each, and undo if it is too low.",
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


def _operators(model: onnx.ModelProto) -> list[str]:
    return [node.op_type for node in model.graph.node]
