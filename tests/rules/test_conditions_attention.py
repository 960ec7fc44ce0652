"""For each condition of the families rotary and attention, a look-alike that it alone blocks."""

import numpy as np
import onnx
import pytest

import rules
from explorer import Session
from tests.helpers import noise, ops
from tests.rules.look_alikes import assert_blocked_for_one_reason
from tests.rules.test_properties import default_session

LISTS = {
    "zero": [0], "one": [1], "two": [2], "three": [3], "four": [4], "end": [99], "last": [-1], "split": [0, 0, 2, -1],
    "merge": [0, 0, -1], "merge_pairs": [0, 0, 0, -1], "twice": [1, 1, 1, 1, 2],
}  # fmt: skip


def text(inputs, body, outputs="float[?,?,?,?] y", **lists):
    """A function that gives the model, with any pairs of old and new text exchanged."""
    stored = [f"int64[{len(v)}] {name} = {{{str(v)[1:-1]}}}" for name, v in (LISTS | lists).items()]
    whole = f"""<ir_version: 10, opset_import: ["" : 23]>
        g ({inputs}) => ({outputs}) <float half = {{0.5}}, {", ".join(stored)}> {{ {body} }}"""

    def make(*changes):
        result = whole
        for old, new in zip(changes[::2], changes[1::2], strict=True):
            assert old in result
            result = result.replace(old, new)
        return onnx.parser.parse_model(result)

    return make


TURN = """a = Slice(x, zero, two, last)  b = Slice(x, two, end, last)  n = Neg(b)  t = Concat<axis = 3>(n, a)
          p = Mul(x, cos)  r = Mul(t, sin)  y = Add(p, r)"""
rotary = text(
    "float[2,2,3,4] x, float[2,1,3,2] f", f"e = Concat<axis = -1>(f, f)  cos = Cos(e)  sin = Sin(e)  {TURN}"
)
stored = text(
    "float[2,2,3,4] x",
    f"""cos = Constant<value = float[1,4] {{1, 2, 1, 2}}>()  sin = Constant<value = float[1,4] {{3, 4, 3, 4}}>()
        {TURN}""",
)
interleaved = text(
    "float[2,2,3,4] x, float[2,1,3,2,1] c, float[2,1,3,2,1] s",
    """cc = Tile(c, twice)  cos = Reshape(cc, merge_pairs)  ss = Tile(s, twice)  sin = Reshape(ss, merge_pairs)
       a = Slice(x, zero, end, last, two)  b = Slice(x, one, end, last, two)  n = Neg(b)
       nu = Unsqueeze(n, last)  au = Unsqueeze(a, last)  both = Concat<axis = 4>(nu, au)
       t = Reshape(both, merge_pairs)  p = Mul(x, cos)  r = Mul(t, sin)  y = Add(p, r)""",
)
partial = text(
    "float[2,3,2,6] x, float[2,3,2] c, float[2,3,2] s",
    """a = Slice(x, zero, four, last)  m = Reshape(a, merge)  r = RotaryEmbedding<num_heads = 2>(m, c, s)
       h = Reshape(r, split)  b = Slice(x, four, end, last)  y = Concat<axis = -1>(h, b)""",
)
attention = text(
    "float[2,2,3,4] q, float[2,2,5,4] k, float[2,2,5,4] v, float[2,1,1,5] m",
    """t = Transpose<perm = [0, 1, 3, 2]>(k)  s = MatMul(q, t)  d = Mul(s, half)  a = Add(d, m)
       p = Softmax<axis = -1>(a)  y = MatMul(p, v)""",
    stack=[4, 5, 4],
    unstack=[2, 2, 4, 5],
)
STACKED = (
    "t = Transpose<perm = [0, 1, 3, 2]>(k)",
    "f = Reshape(k, stack)  u = Transpose<perm = [0, 2, 1]>(f)  t = Reshape(u, unstack)",
)
grouped = text(
    "float[2,4,3,4] q, float[2,2,5,4] k, float[2,2,5,4] v",
    """ku = Unsqueeze(k, two)  ke = Expand(ku, copies)  kr = Reshape(ke, heads)
       vu = Unsqueeze(v, two)  ve = Expand(vu, copies)  vr = Reshape(ve, heads)  y = Attention(q, kr, vr)""",
    copies=[2, 2, 2, 5, 4],
    heads=[2, 4, 5, 4],
)
merged = text(
    "float[2,2,8] q, float[2,3,8] k, float[2,3,8] v, float[2,2,3,4] pk, float[2,2,3,4] pv",
    """qs = Reshape(q, split)  qh = Transpose<perm = [0, 2, 1, 3]>(qs)
       ks = Reshape(k, split)  kh = Transpose<perm = [0, 2, 1, 3]>(ks)  ka = Concat<axis = 2>(pk, kh)
       vs = Reshape(v, split)  vh = Transpose<perm = [0, 2, 1, 3]>(vs)  va = Concat<axis = -2>(pv, vh)
       a = Attention(qh, ka, va)  t = Transpose<perm = [0, 2, 1, 3]>(a)  y = Reshape(t, merge)""",
    "float[?,?,?] y",
    other=[2, 4, 4],
    across=[2, 1, 2, 8],
)
FIRST_HEAD_FOR_ALL = """f = Attention(qh, ka, va)  d = Sub(va, va)  z = ReduceSum(d, two)  g = Gather<axis = 1>(z, zero)
                        n = IsNaN(f)  a = Where(n, g, f)"""
scaled = text(
    "float[2,2,3,4] q, float[2,2,5,4] k, float[2,2,5,4] v",
    "s = Mul(q, half)  y = Attention<scale = 0.5>(s, k, v)",
)
folded = text(
    "float[2,2,3,4] q, float[2,2,5,4] k, float[2,2,5,4] v, float[2,1,1,5] m",
    """qf = Reshape(q, queries)  kf = Reshape(k, keys)  vf = Reshape(v, keys)  t = Transpose<perm = [0, 2, 1]>(kf)
       s = MatMul(qf, t)  u = Reshape(s, unfold)  a = Add(u, m)  f = Reshape(a, fold)
       p = Softmax<axis = -1>(f)  r = MatMul(p, vf)  y = Reshape(r, result)""",
    queries=[4, 3, 4],
    keys=[4, -1, 4],
    unfold=[2, 2, 3, -1],
    fold=[4, 3, -1],
    result=[2, 2, 3, 4],
)
WEIGHTS = ", ".join(f"{number / 8:g}" for number in np.random.default_rng(0).integers(-8, 8, 48))
chosen = text(  # As GPT-2 has it.
    "float[2,3,4] x, bool[2,1,3,3] keep",
    f"""gain = Constant<value = float[4] {{1, 2, 1, 2}}>()  w = Constant<value = float[4,12] {{{WEIGHTS}}}>()
        hidden = Constant<value = float {{-3.4028235e38}}>()
        n = LayerNormalization(x, gain)  r = Reshape(n, rows)  g = Gemm(r, w)  j = Reshape(g, joint)
        q, k, v = Split<axis = 2, num_outputs = 3>(j)
        qs = Reshape(q, split)  qh = Transpose<perm = [0, 2, 1, 3]>(qs)
        ks = Reshape(k, split)  t = Transpose<perm = [0, 2, 3, 1]>(ks)
        vs = Reshape(v, split)  vh = Transpose<perm = [0, 2, 1, 3]>(vs)
        s = MatMul(qh, t)  a = Where(keep, s, hidden)  p = Softmax<axis = -1>(a)  y = MatMul(p, vh)""",
    rows=[-1, 4],
    joint=[2, 3, 12],
)
MODELS = {
    "rotary": rotary, "rotary_stored": stored, "rotary_interleaved": interleaved, "rotary_partial": partial,
    "attention": attention, "attention_grouped_heads": grouped, "attention_merged_heads": merged,
    "attention_scale": scaled, "attention_folded_heads": folded, "attention_where": chosen,
}  # fmt: skip
LOOK_ALIKES = [
    ("rotary", ("float", "double"), "the replacement accepts these types"),
    ("rotary", ("[2,1,3,2] f", "[2,2,3,2] f"), "its heads share one angle"),
    ("rotary", ("[2,2,3,4] x", "[1,2,3,4] x"), "the angles do not enlarge x"),
    ("rotary", ("zero, two, last", "one, three, last"), "the two halves of the last axis change places"),
    ("rotary", ("[2,1,3,2] f", "[1,1,3,4] f", "axis = -1", "axis = 0"), "both halves have the same angles"),
    ("rotary_stored", ("3, 4, 3, 4", "3, 3, 4, 4"), "both halves of each stored row are equal"),
    ("rotary_interleaved", ("axis = 4", "axis = 3"), "each even feature changes places"),
    ("rotary_interleaved", ("{1, 1, 1, 1, 2}", "{1, 1, 1, 2, 1}"), "both features of a pair have the same angle"),
    ("rotary_partial", ("four, end", "zero, two"), "the first features of each head are turned"),
    ("rotary_partial", ("num_heads = 2", "num_heads = 1", "[2,3,2] ", "[2,3,4] "), "the Reshapes merge the heads"),
    ("attention", ("float", "double"), "all steps are in float or float16"),
    ("attention", ("[2,2,5,4] v", "[2,5,4] v"), "have the axes batch, heads, tokens and width"),
    ("attention", ("axis = -1", "axis = 2"), "the softmax runs over the keys"),
    ("attention", (*STACKED, "{4, 5, 4}", "{4, 4, 5}"), "only merge and restore the batch and heads"),
    ("attention", ("d = Mul(s, half)", "c = Constant<value = float[5] {1, 2, 3, 4, 5}>()  r = Sqrt(c)  d = Mul(s, r)"), "the scale is one positive number"),
    ("attention", ("{0.5}", "{-0.5}"), "the scale is one positive number"),
    ("attention", ("[2,2,3,4] q", "[2,1,3,4] q"), "enlarges the queries' batch, heads or tokens"),
    ("attention", ("[2,2,5,4] v", "[2,1,5,4] v"), "the keys and the values have the same heads and tokens"),
    ("attention", ("[2,2,5,4] k", "[2,2,1,4] k"), "the keys and the values have the same heads and tokens"),
    ("attention", ("[2,2,3,4] q", "[2,3,W] q", "[2,2,5,4] k", "[2,5,W] k", "[2,2,5,4] v", "[2,5,4] v", "[2,1,1,5]", "[5]", "[0, 1, 3, 2]", "[0, 2, 1]", "?,?,?,?", "?,?,?"), "each head has a fixed width"),
    ("attention", ("[2,2,3,4] q", "[2,2,3,W] q", "[2,2,5,4] k", "[2,2,5,W] k"), "each head has a fixed width"),
    ("attention", ("[2,2,5,4] v", "[2,2,5,W] v"), "each head has a fixed width"),
    ("attention_grouped_heads", ("(k, two)", "(k, one)"), "each head is repeated in place"),
    ("attention_merged_heads", ("[2,2,8] q", "[2,4,4] q", "(q, split)", "(q, sizes)", "half = {0.5}", "half = {0.5}, int64[4] sizes = {2, 2, 2, 4}"), "split only the last axis"),
    ("attention_merged_heads", ("(t, merge)", "(t, other)"), "the last Reshape merges the heads"),
    ("attention_merged_heads", ("axis = -2", "axis = 3", "axis = 2", "axis = 3", "[2,2,8] q", "[2,2,16] q"), "the cache grows along the tokens"),
    ("attention_merged_heads", ("[2,3,8] v", "[2,2,8] v", "[2,2,3,4] pv", "[2,2,4,4] pv"), "the cache has as many keys as values"),
    ("attention_merged_heads", ("a = Attention(qh, ka, va)", FIRST_HEAD_FOR_ALL), "names values for each head"),
    ("attention_folded_heads", ("[2,2,5,4] v", "[1,4,5,4] v"), "have one batch and one number of heads"),
    ("attention_folded_heads", ("{2, 2, 3, -1}", "{2, 3, 2, -1}"), "split that axis as it was"),
    ("attention_folded_heads", ("[2,1,1,5] m", "[1,2,1,1,5] m"), "split that axis as it was"),
    ("attention_folded_heads", ("axis = -1", "axis = 1"), "the softmax runs over the keys"),
    ("attention_folded_heads", ("{2, 2, 3, 4}", "{2, 3, 2, 4}"), "gives the heads their own axis back"),
    ("attention_folded_heads", ("[2,2,5,4]", "[2,2,0,4]", "[2,1,1,5]", "[2,1,1,1]"), "without queries or keys"),
    ("attention_where", ("LayerNormalization(x, gain)", "Mul(x, gain)"), "are projections of one"),
    ("attention_where", ("(v, split)", "(other, split)", "] x,", "] x, float[2,3,4] other,"), "are projections of one"),
    ("attention_where", ("{2, 3, 12}", "{3, 2, 12}", "[2,1,3,3]", "[2,2]"), "with a token in each row"),
    ("attention_where", ("axis = -1", "axis = 2"), "the softmax runs over the keys"),
    ("attention_where", ("-3.4028235e38", "-20"), "far below any score that the weights allow"),
    ("attention_where", ("{1, 2, 1, 2}", "{1, 2, 1, 1e16}"), "far below any score that the weights allow"),
    ("attention_where", ("(x, gain)", "<epsilon = 0.0>(x, gain)"), "far below any score that the weights allow"),
    ("attention_scale", ("float", "double"), "q is float or float16"),
    ("attention_scale", ("{0.5}", "{-0.5}"), "the new scale is a positive float"),
]  # fmt: skip


def feed_for(proto):
    sizes = {info.name: [d.dim_value for d in info.type.tensor_type.shape.dim] for info in proto.graph.input}
    return {name: noise(*shape) > 0 if name == "keep" else noise(*shape) for name, shape in sizes.items()}


def assert_agrees(proto, result, feed, tolerance=1e-5):
    onnx.checker.check_model(result, full_check=True)
    for want, got in zip(default_session(proto)(feed), default_session(result)(feed), strict=True):
        np.testing.assert_allclose(got, want, 0, tolerance * np.abs(want).max(), strict=True)


@pytest.mark.parametrize("rule", MODELS)
def test_the_model_that_the_look_alikes_start_from_is_fused(rule):
    session = Session(proto := MODELS[rule]())
    assert session.accept_all(f"rule:{rule}") == 1
    assert_agrees(proto, session.to_proto(), feed_for(proto))


@pytest.mark.parametrize(("rule", "changes", "sentence"), LOOK_ALIKES, ids=[s[:40] for *_, s in LOOK_ALIKES])
def test_look_alike_is_blocked_for_its_one_reason(rule, changes, sentence):
    assert_blocked_for_one_reason(MODELS[rule](*changes), rule, sentence)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("hidden", ["lowest", -10000])
def test_a_row_that_hides_every_key_gives_what_it_gave(dtype, hidden):
    proto = attention() if dtype == np.float32 else attention("float", "float16", "{0.5}", "{14336}")
    session = Session(proto)
    assert session.accept_all("attention") == 1
    feed = {name: (data / 4).astype(dtype) for name, data in feed_for(attention()).items()}
    feed["m"][0] = feed["m"][1, ..., :2] = np.finfo(dtype).min if hidden == "lowest" else hidden
    assert_agrees(proto, session.to_proto(), feed, tolerance=5e-3)


def test_halves_that_come_from_a_split_are_fused():
    proto = rotary(TURN.split("  n = ")[0], "a, b = Split<axis = -1, num_outputs = 2>(x)")
    session = Session(proto)
    assert session.accept_all("rotary") == 1
    assert_agrees(proto, session.to_proto(), feed_for(proto))


def test_a_layer_is_ready_although_its_input_comes_from_the_angles_that_it_shares():
    first = TURN.replace("y = ", "z = ")
    second = """a2 = Slice(z, zero, two, last)  b2 = Slice(z, two, end, last)  n2 = Neg(b2)
                t2 = Concat<axis = 3>(n2, a2)  p2 = Mul(z, cos)  r2 = Mul(t2, sin)  y = Add(p2, r2)"""
    session = Session(proto := rotary(TURN, f"{first} {second}"))
    _, later = session.matches("rotary")
    assert later.compare().verdict == "agrees"
    session.accept(later)
    assert ops(session.to_proto())["Neg"] == 1
    assert_agrees(proto, session.to_proto(), feed_for(proto))


def test_the_cache_that_attention_returns_keeps_its_names():
    proto = merged("float[?,?,?] y", "float[?,?,?] y, float[2,2,6,4] ka, float[2,2,6,4] va")
    session = Session(proto)
    session.accept_all("attention_merged_heads")
    (node,) = session.to_proto().graph.node
    assert (node.input, node.output) == (["q", "k", "v", "", "pk", "pv"], ["y", "ka", "va"])
    assert_agrees(proto, session.to_proto(), feed_for(proto))


def test_the_roots_that_pytorch_computes_from_a_shape_become_the_scale():
    roots = """sizes = Shape(q)  width = Slice(sizes, last, end)  f = Cast<to = 1>(width)  root = Sqrt(f)
               c = Div(half, root)  cq = Sqrt(c)  ck = Sqrt(c)  qc = Mul(q, cq)  tc = Mul(t, ck)  d = MatMul(qc, tc)"""
    session = Session(attention("s = MatMul(q, t)  d = Mul(s, half)", roots), [rules.Attention])
    assert session.matches()[0].compare().verdict == "agrees"
    assert session.accept_all("attention") == 1
    assert [a.f for a in session.to_proto().graph.node[-1].attribute] == [0.25]
