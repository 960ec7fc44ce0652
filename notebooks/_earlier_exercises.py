"""The judges of exercises that stand only in learners' copies of earlier lessons."""

from collections.abc import Callable

import numpy as np

from explorer import Session

from ._answers import NAME, NUMBER, WHOLE, in_order, several
from ._exercises import small_model
from ._judging import exercise
from ._measure import Model, run


@exercise(
    NAME,
    'Ask session.why_not("hardswish"), and read the numbered sentence.',
    "That Clip stops at 5 instead of 6, so the block computes another function.",
)
def tour(answer: str, session: Session) -> str | None:
    at_fault = {difference.node for miss in session.why_not("hardswish") for difference in miss.differences}
    return None if answer in at_fault else f"The rule has no complaint about a node called {answer!r}."


@exercise(
    in_order("a pair of numbers, (alpha, beta)", NUMBER, NUMBER),
    "Move the division inside the clip: clip((x + 3) / 6, 0, 1). Write 1 / 6, not a rounded number.",
    "PyTorch writes HardSwish this way before opset 14, and hardswish_from_hardsigmoid fuses it.",
)
def hardswish(answer: tuple[float, float]) -> str | None:
    alpha, beta = map(float, answer)
    yours = small_model(f"gate = HardSigmoid <alpha = {alpha:.9f}, beta = {beta:.9f}> (x) y = Mul(x, gate)")
    if Session(yours).matches("hardswish_from_hardsigmoid"):
        return None
    x = np.linspace(-6, 6, 49, dtype=np.float32)
    got, wanted = (run(model, x=x, z=x) for model in (yours, small_model("y = HardSwish(x)")))
    worst = np.abs(got - wanted).argmax()
    return f"At x = {x[worst]:g} yours gives {got[worst]:.7g}, and HardSwish gives {wanted[worst]:.7g}."


@exercise(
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


@exercise(
    WHOLE,
    "Take one step at a time, in integers. ONNX divides toward zero, where Python's // rounds down.",
    "-7 / 2 is -3 in ONNX, so the rule has to compute as the runtime would.",
)
def fill(answer: int, model: Model) -> str | None:
    return None if answer == run(model).flat[0] else f"The model's output is not filled with {answer!r}."


@exercise(
    WHOLE,
    "Each match that waits says which opset it needs, and its picture says how many nodes go and come.",
    "The GELU is fused. The RMSNorms and the attention stay spelled out, since their operators came later.",
)
def transformer(answer: int, model: Model) -> str | None:
    session = Session(model, target=21)
    session.accept_all()
    left = len(session.to_proto().graph.node)
    if answer == left:
        return None
    return f"{'More' if left > answer else 'Fewer'} nodes than that are left."
