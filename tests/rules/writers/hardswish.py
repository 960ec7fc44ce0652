import numpy as np

from tests.rules.spellings import perhaps_copied


def write(s):
    s.opset, s.dtype = s.pick(7, 10, 11, 13, 14, 18, 22), s.pick(np.float32, np.float32, np.float16)
    s.dtype = s.dtype if s.opset >= 11 else np.float32  # onnx cannot upgrade an old float16 Clip.
    x = s.input(s.sizes(rank := s.random.randint(1, 4)))
    if s.rule == "hardswish_from_hardsigmoid":
        s("Mul", s("HardSigmoid", x, alpha=1 / 6, **s.pick({}, {"beta": 0.5})), x)
        return
    shifted = s("Add", x, s.number(3, rank))
    gate = (
        s("Clip", shifted, min=0.0, max=6.0)
        if s.opset < 11
        else s("Clip", shifted, s.constant(0), s.number(6))
    )

    if not s.is_plain and s.pick(0, 0, 1):
        s.steps.pop()
        gate = s("Min", s("Relu", shifted), s.constant(6))
    gate = perhaps_copied(s, gate)

    def sixth(value):
        return s("Div", value, s.number(6, rank)) if s.pick(0, 1) else s("Mul", value, s.number(1 / 6, rank))

    if s.rule == "hardsigmoid":
        sixth(gate)
    else:
        s.pick(
            lambda: sixth(s("Mul", gate, x)),
            lambda: s("Mul", sixth(gate), x),
            lambda: s("Mul", gate, sixth(x)),
        )()
