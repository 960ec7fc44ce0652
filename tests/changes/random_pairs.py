"""Small random models, each with a proposal that computes the same in other ways."""

import random

from tests.helpers import model

# Each line holds ways to compute OUT from A and B. TMP and TMQ are values of its own.
_WAYS = [
    ["OUT = Identity(A)", "TMP = Neg(A) OUT = Neg(TMP)", "OUT = Max(A, A)", "OUT = Add(A, zero)", ""],
    ["OUT = Sub(A, B)", "TMP = Neg(B) OUT = Add(A, TMP)"],
    ["OUT = Add(A, A)", "OUT = Mul(A, two)", "TMP = Sub(six, two) TMQ = Sub(TMP, two) OUT = Mul(TMQ, A)"],
    ["OUT = Relu(A)", "OUT = Max(A, zero)", "TMP = Constant<value = float {0}>() OUT = Clip(A, TMP)"],
    ["OUT = HardSwish(A)", "TMP = HardSigmoid<alpha = 0.16666667>(A) OUT = Mul(A, TMP)"],
    ["OUT = Neg(A)", "OUT = Sub(zero, A)"],
    ["OUT = Add(A, B)", "OUT = Add(B, A)", "OUT = Sum(A, B)"],
    [
        "TMP, TMQ = Split<axis = 1, num_outputs = 2>(A) OUT = Concat<axis = 1>(TMQ, TMP)",
        "TMP = Slice(A, at0, at2, at1) TMQ = Slice(A, at2, at4, at1) OUT = Concat<axis = 1>(TMQ, TMP)",
    ],
]
_CONSTANTS = ", ".join(["int64 times = {2}", *(f"int64[1] at{i} = {{{i}}}" for i in (0, 1, 2, 4))])


def random_pair(seed):
    """Both have the inputs `x` and `flag`."""
    chance = random.Random(seed)
    steps = _steps(chance, ["x"], "v", chance.randint(3, 7), depth=0)
    results = {"y": steps[-1][0], "z": chance.choice(steps)[0]}
    return [_model(steps, results, random.Random(f"{seed} {side}")) for side in ("original", "proposal")]


def _steps(chance, known, prefix, number, depth):
    """Each is its result, the two values that it reads, and either its ways or an operator with bodies."""
    steps, known = [], list(known)
    for i in range(number):
        name, reads = f"{prefix}{i}", (chance.choice(known[-2:]), chance.choice(known))
        draw = chance.random() if depth < 2 else 1
        if draw < 0.1:
            what = "If", [_steps(chance, known, name + side, 2, depth + 1) for side in "te"]
        elif draw < 0.15:
            what = "Loop", [_steps(chance, [*known, f"{name}s"], f"{name}b", 2, depth + 1)]
        elif draw < 0.3 and steps and steps[-1][2][0] == "ways":
            _, reads, what = steps[-1]
        else:
            what = "ways", chance.choice(_WAYS)
        steps.append((name, reads, what))
        known.append(name)
    return steps


def _model(steps, results, chance):
    body = _text(steps, results, {}, chance)
    return model(body, "float[2,4] x, bool flag", "float[2,4] y, float[2,4] z", _CONSTANTS)


def _text(steps, results, aliases, chance):
    lines, aliases, made = [], dict(aliases), {}
    for name, reads, (kind, content) in steps:
        a, b = (aliases.get(read, read) for read in reads)
        if kind == "ways":
            way, key = chance.choice(content), (content[0], a, b)
            if not way or (key in made and chance.random() < 0.5):
                aliases[name] = made[key] if way else a
                continue
            made[key] = name
            way = way.replace("(A", f"({a}").replace(" A)", f" {a})").replace("(B", f"({b}")
            way = way.replace(" B)", f" {b})").replace("TMP", f"{name}_p").replace("TMQ", f"{name}_q")
            lines.append(way.replace("OUT", name))
            continue
        ends = [f"{inner[-1][0]}_end" for inner in content]
        texts = [
            _text(inner, {end: inner[-1][0]}, aliases, chance)
            for inner, end in zip(content, ends, strict=True)
        ]
        if kind == "If":
            then, otherwise = (
                f"g () => (float[2,4] {e}) {{ {t} }}" for e, t in zip(ends, texts, strict=True)
            )
            lines.append(f"{name} = If<then_branch = {then}, else_branch = {otherwise}>(flag)")
        else:
            inputs = f"int64 {name}i, bool {name}go, float[2,4] {name}s"
            step = f"g ({inputs}) => (bool {name}on, float[2,4] {ends[0]})"
            body = f"{name}on = Identity({name}go) {texts[0]}"
            lines.append(f"{name} = Loop<body = {step} {{ {body} }}>(times, , {a})")
    lines += [f"{end} = Identity({aliases.get(name, name)})" for end, name in results.items()]
    return "\n".join(lines)
