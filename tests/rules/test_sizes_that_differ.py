"""Sizes that share a name may differ, and sizes that a model computes may be 0. The export is right all the same."""

from contextlib import suppress
from itertools import product

import numpy as np
import onnx
import pytest
from onnxscript.rewriter.pattern import RewriteRule

from explorer import Session
from tests.helpers import NORM, model, noise, ops, runner
from tests.rules.test_properties import as_declared, default_session

LISTS = """int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i2 = {2}, int64[1] i4 = {4}, int64[1] rest = {-1},
           int64[4] heads = {0, 0, 2, 4}, int64[3] merged = {0, 0, 8}, int64 first = {0}, int64 second = {1}"""
SPLIT = " ".join(f"{x}r = Reshape({x}0, heads) {x} = Transpose<perm = [0, 2, 1, 3]>({x}r)" for x in "qkv")
MERGE = "back = Transpose<perm = [0, 2, 1, 3]>(a) y = Reshape(back, merged)"


def attention(k="k", v="v", result="y"):
    return f"""kt = Transpose<perm = [0, 1, 3, 2]>({k}) s = MatMul(q, kt) masked = Add(s, mask)
               w = Softmax<axis = -1>(masked) {result} = MatMul(w, {v})"""


def rotary(x="x"):
    return f"""both = Concat<axis = -1>(angle, angle) c = Cos(both) n = Sin(both)
               front = Slice({x}, i0, i2, rest) hind = Slice({x}, i2, i4, rest) minus = Neg(hind)
               turned = Concat<axis = -1>(minus, front) l = Mul({x}, c) r = Mul(turned, n) y = Add(l, r)"""


def rewritten(proto, **options):
    session = Session(proto, target=24, **options)
    session.accept_all()
    return session.to_proto()


def every_feed(proto, options):
    """Each free axis of each input takes each of its name's options."""
    shapes = as_declared(proto)
    for sizes in product(*(product(*(options.get(dim, [dim]) for dim in dims)) for dims in shapes.values())):
        yield {name: noise(*shape) for name, shape in zip(shapes, sizes, strict=True)}


def assert_right_wherever_it_ran(proto, result, feeds, least):
    ran = 0
    for open_session in (runner, default_session):
        before, after = open_session(proto), open_session(result)
        for feed in feeds:
            expected = None
            with suppress(Exception):
                expected = before(feed)
            for want, got in zip(expected, after(feed), strict=True) if expected else ():
                np.testing.assert_allclose(got, want, 1e-4, 1e-5, strict=True)
            ran += bool(expected)
    assert ran >= 2 * least


def test_attention_is_right_however_its_inputs_broadcast():
    inputs = "float[B,2,L,4] q, float[B,2,S,4] k, float[B,2,S,4] v, float[B,1,L,S] mask"
    proto = model(attention(), inputs, "float[?,2,?,4] y")
    result = rewritten(proto)
    assert ops(result)["Attention"] == 1
    feeds = list(every_feed(proto, {"B": [1, 2], "L": [1, 3], "S": [1, 5]}))
    assert_right_wherever_it_ran(proto, result, feeds, least=256)
    assert "Expand" not in ops(rewritten(proto, input_shapes=as_declared(proto)))


def test_heads_are_merged_where_a_mask_may_enlarge_the_batch():
    body = f"q0 = Relu(x) k0 = Neg(x) v0 = Abs(x) {SPLIT} {attention(result='a')} {MERGE}"
    proto = model(body, "float[B,L,8] x, float[B,1,1,L] mask", "float[?,?,8] y", LISTS)
    result = rewritten(proto)
    assert (ops(result)["Attention"], ops(result)["Transpose"]) == (1, 0)
    assert_right_wherever_it_ran(proto, result, list(every_feed(proto, {"B": [1, 2], "L": [1, 3]})), least=12)


def test_a_mask_that_the_graph_forces_to_fit_costs_no_copy_of_the_queries():
    flat = "sx = Shape(x) back = Transpose<perm = [0, 2, 1, 3]>(a) y = Reshape(back, sx)"
    body = f"q0 = Relu(x) k0 = Neg(x) v0 = Abs(x) {SPLIT} {attention(result='a')} {flat}"
    proto = model(body, "float[B,3,8] x, float[B,1,3,3] mask", "float[?,3,8] y", LISTS)
    result = rewritten(proto)
    assert [ops(result)[op] for op in ("Attention", "Transpose", "Expand")] == [1, 0, 0]
    assert_right_wherever_it_ran(proto, result, list(every_feed(proto, {"B": [1, 2]})), least=3)


def test_a_cache_may_be_empty():
    caches = "pk2 = Concat<axis = 2>(pk, k) pv2 = Concat<axis = 2>(pv, v)"
    body = f"q0 = Relu(x) k0 = Neg(x) v0 = Abs(x) {SPLIT} {caches} {attention('pk2', 'pv2', 'a')} {MERGE}"
    inputs = "float[1,L,8] x, float[1,2,P,4] pk, float[1,2,P,4] pv, float[1,1,1,L] mask"
    proto = model(body, inputs, "float[1,?,8] y, float[1,2,?,4] pk2, float[1,2,?,4] pv2", LISTS)
    result = rewritten(proto)
    assert [len(node.output) for node in result.graph.node if node.op_type == "Attention"] == [3]
    feeds = [
        {"x": noise(1, new, 8), "pk": noise(1, 2, past, 4), "pv": -noise(1, 2, past, 4), "mask": noise(1, 1, 1, n)}
        for new, past in product((1, 3), (0, 4))
        for n in (1, new + past)
    ]  # fmt: skip
    assert_right_wherever_it_ran(proto, result, feeds, least=8)


@pytest.mark.parametrize(
    ("queries", "extra"),
    [
        ("q = Compress<axis = 0>(x, found)", ", bool[?] found"),
        ("q = Slice(x, i1, i4, i2)", ""),
        ("q = Identity(x) grown = Concat<axis = 2>(x, new)", ", float[B,1,1,4] new"),
    ],
    ids=["found", "sliced", "cache"],
)
def test_attention_on_what_may_be_empty_is_blocked_and_says_so(queries, extra):
    proto = model(
        f"{queries} mask = Neg(two) {attention('q', 'q')}", f"float[B,1,L,4] x{extra}", "float[] y", LISTS
    )
    (match,) = Session(proto, opset=23).blocked("attention")
    assert "may be empty, even if the caller's data is not" in match.reasons[0]
    if "found" not in extra:
        assert Session(proto, opset=23, input_shapes={"x": ["B", 1, 3, 4]}).matches("attention")


@pytest.mark.parametrize("x, angle", [("B,2,L,4", "B,1,L,2"), ("B,L,2,4", "B,L,1,2"), ("B,2,L,4", "L,2")])
def test_rotary_is_right_however_its_angles_broadcast(x, angle):
    proto = model(rotary(), f"float[{x}] x, float[{angle}] angle", "float[?,?,?,4] y", LISTS)
    result = rewritten(proto)
    assert ops(result)["RotaryEmbedding"] == 1
    assert_right_wherever_it_ran(proto, result, list(every_feed(proto, {"B": [1, 2], "L": [1, 3]})), least=6)


@pytest.mark.parametrize("axis", [0, 2])
def test_rotary_is_right_when_nothing_was_found(axis):
    body = f"x = Compress<axis = {axis}>(all, found) angle = Slice(x, corner, ends, axes) {rotary()}"
    lists = "int64[2] corner = {0, 0}, int64[2] ends = {1, 2}, int64[2] axes = {1, 3}"
    proto = model(body, "float[2,2,2,4] all, bool[2] found", "float[?,2,?,4] y", f"{LISTS}, {lists}")
    result = rewritten(proto)
    assert ops(result)["RotaryEmbedding"] == 1
    feeds = [
        {"all": noise(2, 2, 2, 4), "found": np.array(found)} for found in product((False, True), repeat=2)
    ]
    assert_right_wherever_it_ran(proto, result, feeds, least=4)


def test_a_blocked_match_names_the_input_shapes_that_unblock_it():
    body = "s = Add(x, skip) y = LayerNormalization(s, scale, bias)"
    proto = model(body, "float[B,3,4] x, float[B,3,4] skip", "float[B,3,4] y", NORM)
    (reason,) = Session(proto, target="onnxruntime").blocked("skip_layernorm")[0].reasons
    assert "the model calls two sizes B, but nothing in it makes them equal" in reason
    assert "--input-shape x=B,3,4 --input-shape skip=B,3,4" in reason
    assert Session(proto, target="onnxruntime", input_shapes=as_declared(proto)).matches("skip_layernorm")
    assert not Session(proto, target="onnxruntime", input_shapes={"x": ["B", 3, 4]}).matches("skip_layernorm")


def has_one_shape(context, x, z):
    return x.shape is not None and x.shape == z.shape


THEIRS = RewriteRule(
    lambda op, x, z: op.Add(x, z), lambda op, x, z: op.Sum(x, z), has_one_shape, name="theirs"
)


@pytest.mark.parametrize("rule", ["skip_layernorm", THEIRS], ids=["ours", "onnxscript"])
@pytest.mark.parametrize("maker", ["", "z = local.Mystery(x)"], ids=["input", "value_info"])
def test_a_name_counts_only_if_the_user_gave_it(rule, maker):
    inputs = "float[B,3,4] x" + ("" if maker else ", float[B,3,4] z")
    proto = model(
        f"{maker} s = Add(x, z) y = LayerNormalization(s, scale, bias)", inputs, "float[B,3,4] y", NORM
    )
    if maker:
        proto.graph.value_info.append(onnx.helper.make_tensor_value_info("z", 1, ["B", 3, 4]))
    assert Session(proto, [rule]).matches() == []
    assert len(Session(proto, [rule], input_shapes=as_declared(proto)).matches()) == 1


@pytest.mark.parametrize(
    "number", ["n = Identity(given)", "n = Identity(huge)", "w = Shape<end = 1>(x) n = Mul(w, huge)"]
)
def test_a_cast_to_int32_is_no_copy_of_a_number_that_is_no_size(number):
    body = f"""{number} s = Shape<end = 1>(x) wide = Concat<axis = 0>(s, n)
               narrow = Cast<to = 6>(wide) back = Cast<to = 7>(narrow) y = Sub(wide, back)"""
    proto = model(body, "float[N] x, int64[1] given", "int64[2] y", f"int64[1] huge = {{{2**32 + 5}}}")
    feed = {"x": noise(3), "given": np.array([2**32 + 5])}
    assert_right_wherever_it_ran(proto, rewritten(proto), [feed], least=1)


FOUND = "x = Compress<axis = 0>(all, found) s = Shape(x) g = Gather(s, first) n = Unsqueeze(g, i0)"


@pytest.mark.parametrize(
    "body",
    [
        "t = Concat<axis = 0>(n, rest) y = Reshape<allowzero = 1>(x, t)",
        "h = Gather(s, second) d = Add(h, h) e = Unsqueeze(d, i0) t = Concat<axis = 0>(n, e) y = Reshape(x, t)",
        "z = Shape(other) t = Concat<axis = 0>(n, z) u = Reshape(t, rest) y = Reshape(x, u)",
        """z = Shape(other) h = Gather(z, first) e = Unsqueeze(h, i0) t = Concat<axis = 0>(n, e)
           u = Reshape(t, rest) y = Reshape(x, u)""",
    ],
    ids=["allowzero", "sum", "other", "behind_a_no_op"],
)
def test_a_cleaned_reshape_takes_a_tensor_that_the_model_made_empty(body):
    proto = model(f"{FOUND} {body}", "float[2,W,2] all, bool[2] found, float[V] other", "float[?,?] y", LISTS)
    feeds = [
        {"all": noise(2, 3, 2), "found": np.array([is_found, False]), "other": noise(6)}
        for is_found in (False, True)
    ]
    assert_right_wherever_it_ran(proto, rewritten(proto), feeds, least=1)


def test_no_cleanup_spoils_a_group_norm_that_waits_for_its_opset():
    body = """x = Reshape(flat, image) grouped = Reshape(x, groups) n = InstanceNormalization(grouped, ones, zeros)
              back = Reshape(n, image) scaled = Mul(back, weight) y = Add(scaled, weight)"""
    constants = """int64[4] image = {2, 4, 3, 3}, int64[3] groups = {0, 2, -1}, float[2] ones = {1, 1},
                   float[2] zeros = {0, 0}, float[4,1,1] weight = {1, 2, 3, 4}"""
    session = Session(model(body, "float[2,4,9] flat", "float[2,4,3,3] y", constants, opset=17))
    session.accept_all()
    session.upgrade(21)
    assert session.accept_all("groupnorm") == 1


@pytest.mark.parametrize(
    ("mask", "stays_plain"),
    [
        ("mask = Identity(given)", False),
        ("keep = Greater(given, zero) mask = Where(keep, zero, never)", False),
        ("keep = Greater(given, zero) f = Cast<to = 1>(keep) mask = Log(f)", False),
        ("keep = Greater(given, zero) half = Where(keep, zero, lowest) mask = Add(half, half)", False),
        ("mask = Identity(never)", False),
        ("keep = Greater(given, zero) mask = Where(keep, zero, lowest)", True),
        ("n = Shape(given) all = Expand(never, n) mask = Trilu(all, second)", False),
    ],
    ids=["input", "chosen", "log", "overflow", "constant", "finite", "causal"],
)  # fmt: skip
def test_a_row_that_is_masked_wholly_gives_what_it_gave(mask, stays_plain):
    inputs = "float[1,1,2,4] q, float[1,1,2,4] k, float[1,1,2,4] v, float[2,2] given"
    constants = f"{LISTS}, float never = {{-inf}}, float lowest = {{-3.4028234e38}}"
    proto = model(f"{mask} {attention()}", inputs, "float[1,1,2,4] y", constants)
    session = Session(proto, ["attention"], target=24)
    assert session.accept_all() == 1
    assert ("ReduceMax" not in ops(result := session.to_proto())) == stays_plain
    feed = {name: noise(1, 1, 2, 4) for name in "qkv"} | {
        "given": np.float32([[1, -np.inf], [-np.inf, -np.inf]])
    }
    assert_right_wherever_it_ran(proto, result, [feed], least=1)


def test_no_cleanup_reveals_that_a_range_is_given_a_list():
    branch = "%s () => (int64[1] %s) { %s = Slice(sizes, %s) }"
    branches = f"then_branch = {branch % ('p', 'a', 'a', 'i0, i1')}, else_branch = {branch % ('q', 'b', 'b', 'i1, i2')}"
    body = f"n = Size(sizes) c = Greater(n, second) end = If(c) <{branches}> y = Range(first, end, second)"
    proto = model(body, "int64[2] sizes", "int64[?] y", LISTS)
    assert "is given the list end for a number" in Session(proto).blocked("known_sizes")[0].reasons[0]
    assert_right_wherever_it_ran(proto, rewritten(proto), [{"sizes": np.array([3, 4])}], least=1)
