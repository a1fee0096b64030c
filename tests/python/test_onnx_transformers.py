"""The operators of transformers, at dynamic sizes and against ONNX Runtime's CPU kernels."""

import logging

import numpy as np
import pytest
from onnx_models import assert_same, floats, model_of, reference, saved

import tilestitch


@pytest.fixture
def agrees(tmp_path, caplog):
    """Compares each call, and makes sure that one graph serves them all. An operator that ONNX
    Runtime has only for GPUs is compared with the same `spelled_out`."""
    caplog.set_level(logging.INFO, __name__)

    def compare(text, *calls, spelled_out=None, opset=23, **weights):
        path = saved(model_of(text, opset, **weights), tmp_path)
        oracle = saved(model_of(spelled_out or text, opset, **weights), tmp_path, "oracle.onnx")
        program = tilestitch.load(path, tune="off", log=logging.getLogger(__name__))
        for inputs in calls:
            assert_same(program(*inputs), reference(oracle, *inputs), 2e-5)
        assert "needs graph number" not in caplog.text
        return program

    return compare


def ints(values, dtype=np.int32):
    return np.array(values, dtype)


def angles(pairs):
    turns = floats(40, pairs)
    return {"cos": np.cos(turns), "sin": np.sin(turns)}


def left_padding(batch, length):
    return ints(np.arange(length) >= np.arange(batch)[:, None])


STEPS = [(2, 19, 0), (2, 1, 19), (1, 3, 5), (3, 1, 0)]  # The batch, the length and the past.


def step_inputs(batch, length, past, shared=2):
    new = [floats(batch, length, 8 * heads, seed=i) for i, heads in enumerate([4, shared, shared])]
    return [*new, floats(batch, shared, past, 8), floats(batch, shared, past, 8, seed=1)]


@pytest.mark.parametrize("attributes", ["is_causal=1", "softcap=2.0, scale=0.5"])
def test_attention_with_a_past_and_a_mask(agrees, attributes):
    text = f"""g (float[b,s,32] q, float[b,s,16] k, float[b,s,16] v, float[b,2,p,8] pk,
                  float[b,2,p,8] pv, float[b,1,s,t] mask) => (y, nk, nv) {{
        y, nk, nv = Attention<q_num_heads=4, kv_num_heads=2, {attributes}>(q, k, v, mask, pk, pv)
    }}"""
    agrees(text, *[(*step_inputs(b, s, p), floats(b, 1, s, s + p)) for b, s, p in STEPS])


GROUPED = """g (float[b,s,32] q, float[b,s,16] k, float[b,s,16] v, float[b,2,p,8] pk,
                float[b,2,p,8] pv, int32[b] last, int32 total {inputs}) => (y, nk, nv) {{
    packed = Concat<axis=2>(q, k, v)
    y, nk, nv = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2 {attributes}>(
        {new}, pk, pv, last, total {more})
}}"""


def grouped(attributes="", new="q, k, v", more="", inputs=""):
    return GROUPED.format(attributes=attributes, new=new, more=more, inputs=inputs)


def grouped_inputs(length, capacity, lengths):
    return (
        *step_inputs(len(lengths), length, capacity),
        ints(lengths) - 1,
        ints(max(lengths)),
    )


@pytest.mark.parametrize(
    "parts",
    [
        {},
        {"attributes": ", local_window_size=3, softcap=1.5, scale=0.7, smooth_softmax=1"},
        {"attributes": ", causal=0", "new": 'packed, "", ""', "more": ', "", "", "", "", sinks'},
    ],
)
def test_group_query_attention_fills_its_cache(agrees, parts):
    agrees(
        grouped(**parts),
        grouped_inputs(19, 0, [19, 19]),
        grouped_inputs(6, 0, [6, 4]),
        grouped_inputs(1, 6, [7, 5]),
        grouped_inputs(3, 7, [10]),
        grouped_inputs(5, 24, [5, 5]),
        grouped_inputs(1, 24, [9, 3, 24]),
        sinks=floats(4),
    )


@pytest.mark.parametrize("has_positions", [False, True])
def test_group_query_attention_rotates(agrees, has_positions):
    text = grouped(
        f", do_rotary=1, rotary_interleaved={int(has_positions)}",
        more=", cos, sin" + ", at, bias" * has_positions,
        inputs=", int64[b,s] at, float[b,1,s,t] bias" * has_positions,
    )
    text = text.replace("32]", "64]").replace("16]", "32]").replace("8]", "16]")

    def inputs(b, s, p):
        *tensors, last, total = grouped_inputs(s, p, [s + p] * b)
        wide = [np.concatenate([it, -0.5 * it], -1) for it in tensors]
        at = np.random.default_rng(0).integers(0, 20, (b, s))
        return (*wide, last, total, *[at, floats(b, 1, s, s + p)] * has_positions)

    agrees(text, *[inputs(*it) for it in STEPS], **angles(8))


@pytest.mark.parametrize(("last", "total"), [(9, 5), (-1, 5), (7, 8)])
def test_lengths_beyond_the_cache_are_errors(tmp_path, last, total):
    program = tilestitch.load(saved(model_of(grouped()), tmp_path), tune="off")
    with pytest.raises(tilestitch.UserError, match=f"index {last} is out of bounds"):
        program(*step_inputs(1, 1, 4), ints([last]), ints(total))


def test_a_merged_decoder_has_one_graph(agrees):
    text = """g (float[b,s] x, float[b,t] mask, float[b,p] past, bool[1] cached) => (y) {
        y = If(cached) <
            then_branch = one () => (float[b,t] u) {
                all = Concat<axis=1>(past, x)  u = Mul(all, mask) },
            else_branch = other () => (float[b,t] v) { v = Add(mask, x) }>
    }"""

    def inputs(b, s, p, is_cached):
        return floats(b, s), floats(b, s + p, seed=1), floats(b, p), np.array([is_cached])

    program = agrees(text, *[inputs(b, s, p, p > 0) for b, s, p in STEPS])
    with pytest.raises(tilestitch.UserError, match="differ"):
        program(*inputs(2, 3, 4, False))


def test_merged_projections_with_a_past(agrees):
    text = """g (float[b,s,12] x, int32[b,t] mask, float[2,b,2,p,8] past) => (y, present) {
        y, present = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, c, mask, past)
    }"""
    calls = [(floats(b, s, 12), left_padding(b, s + p), floats(2, b, 2, p, 8)) for b, s, p in STEPS]
    agrees(text, *calls, w=floats(12, 48) / 4, c=floats(48))


@pytest.mark.parametrize(
    ("shape", "mask"),
    [
        ("3", ints([5, 2, 4])),
        ("6", ints([5, 3, 4, 0, 1, 3])),
        ("3,s,s", ints(floats(3, 5, 5) > 0) | np.eye(5, dtype=np.int32)),
    ],
)
def test_kinds_of_mask_index(agrees, shape, mask):
    text = f"""g (float[3,s,12] x, int32[{shape}] mask, float[1,2,s,s] bias) => (y) {{
        y = com.microsoft.Attention<num_heads=2, qkv_hidden_sizes=[16,16,8], scale=0.2>(
            x, w, c, mask, "", bias)
    }}"""
    agrees(text, (floats(3, 5, 12), mask, floats(1, 2, 5, 5)), w=floats(12, 40), c=floats(40))


def test_multi_head_attention_with_a_past(agrees):
    text = """g (float[b,s,32] q, float[b,s,32] k, float[b,s,32] v, float[b,4,p,8] pk,
                 float[b,4,p,8] pv, int32[b] lengths) => (y, nk, nv) {
        y, nk, nv = com.microsoft.MultiHeadAttention<num_heads=4, unidirectional=1>(
            q, k, v, c, lengths, "", pk, pv)
    }"""
    calls = [
        (*step_inputs(b, s, p, 4), ints([s + p, 7, 1][:b]).clip(1, s + p)) for b, s, p in STEPS
    ]
    agrees(text, *calls, c=floats(96))


def test_cross_attention_to_cached_keys(agrees):
    text = """g (float[b,s,32] q, float[b,4,t,8] k, float[b,4,t,8] v) => (y, float[b,4,s,t] qk) {
        y, "", "", qk = com.microsoft.MultiHeadAttention<num_heads=4>(q, k, v, c)
    }"""
    calls = [(floats(2, s, 32), floats(2, 4, 7, 8), floats(2, 4, 7, 8, seed=1)) for s in (1, 3)]
    agrees(text, *calls, c=floats(96))


def test_packed_heads(agrees):
    head = "g (float[b,s,2,3,8] x) => (y) {"
    apart = """ q5, k5, v5 = Split<axis=3, num_outputs=3>(x)
        q = Reshape(q5, rows)  k = Reshape(k5, rows)  v = Reshape(v5, rows)
        y = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v) }"""
    packed = head + "y = com.microsoft.MultiHeadAttention<num_heads=2>(x) }"
    agrees(packed, (floats(2, 5, 2, 3, 8),), spelled_out=head + apart, rows=np.array([0, 0, 16]))


def test_rotary_embeddings(agrees):
    text = """g (float[b,s,32] x, int64[b,s] at, int64[1] first) => (y, z, u) {
        y = com.microsoft.RotaryEmbedding(x, at, cos, sin)
        z = com.microsoft.RotaryEmbedding<interleaved=1, num_heads=2, rotary_embedding_dim=8>(
            x, first, cos, sin)
        u = RotaryEmbedding<num_heads=2, rotary_embedding_dim=8>(x, cos, sin, at)
    }"""
    calls = [(floats(b, s, 32), np.arange(b * s).reshape(b, s), np.array([p])) for b, s, p in STEPS]
    agrees(text, *calls, **angles(4))


def test_fused_layers(agrees):
    text = """g (int32[b,s] ids, int32[b,s] mask) => (x, n, e, y, sum, r, sum2, a, f, h, u) {
        x, n, e = com.microsoft.EmbedLayerNormalization(ids, mask, w, places, w, g, c, mask)
        y, "", "", sum = com.microsoft.SkipLayerNormalization(x, e, g, c, c)
        r, "", "", sum2 = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=0.1>(y, e, g, c)
        a = com.microsoft.BiasGelu(r, c)
        f = com.microsoft.FastGelu(r, c)
        h = com.microsoft.QuickGelu(r)
        u = com.microsoft.Gelu(r)
    }"""
    calls = [(ints(np.arange(b * s).reshape(b, s)), left_padding(b, s)) for b, s, _ in STEPS]
    weights = {"w": floats(40, 24), "places": floats(20, 24), "g": floats(24)}
    agrees(text, *calls, **weights, c=floats(24, seed=1))


def test_a_quantized_encoder(agrees):
    text = """g (int32[b,s] ids, int32[b,s] mask, uint8[b,s,16] x) => (e, y) {
        e, lengths = com.microsoft.QEmbedLayerNormalization(ids, mask, table, table, table, g, g,
            mask, fine, coarse, fine, coarse, fine, zero, zero, middle, zero, middle)
        y = com.microsoft.QAttention<num_heads=2>(x, w, c, fine, scales, lengths, middle)
    }"""
    random = np.random.default_rng(0)

    def codes(*shape):
        return random.integers(0, 256, shape, np.uint8)

    calls = [
        (ints(np.arange(b * s).reshape(b, s)), left_padding(b, s), codes(b, s, 16))
        for b, s in [(2, 19), (1, 3)]
    ]
    # With seven bits, ONNX Runtime's sums do not saturate on any CPU.
    weights = {"w": codes(16, 48).view(np.int8) // 2, "table": codes(40, 16), "g": codes(16)}
    scales = {"fine": np.float32(0.01), "coarse": np.float32(0.03), "scales": floats(48) / 100}
    zeros = {"zero": np.uint8(3), "middle": np.uint8(120)}
    agrees(text, *calls, **weights, **scales, **zeros, c=floats(48))


def test_fused_products(agrees):
    text = """g (float[b,3,s,6] x, float[s,6] m) => (p, q, r, y, z) {
        p = com.microsoft.FusedMatMul<transB=1, alpha=0.5>(x, x)
        q = com.microsoft.FusedMatMul<transA=1, transBatchA=1, transBatchB=1>(x, x)
        r = com.microsoft.FusedGemm<transB=1, activation="LeakyRelu", activation_alpha=0.3>(m, m)
        y = com.microsoft.FusedConv<pads=[1,1,1,1], activation="Clip",
                                    activation_params=[-1.0, 2.0]>(x, w, c)
        z = com.microsoft.FusedConv<pads=[1,1,1,1], activation="HardSigmoid",
                                    activation_params=[0.1, 0.4]>(x, w, c, y)
    }"""
    calls = [(floats(b, 3, s, 6), floats(s, 6)) for b, s in [(2, 5), (1, 9)]]
    agrees(text, *calls, w=floats(3, 3, 3, 3), c=floats(3))


def test_layers_of_diffusion_models(agrees):
    head = "g (float[b,h,5,8] x, float[b,8] time) => (y, sum, z, a, u) {"
    fused = """
        y, sum = com.microsoft.SkipGroupNorm<groups=2, activation=1>(x, g, c, time, c)
        z = com.microsoft.BiasSplitGelu(x, c)
        a = com.microsoft.BiasAdd(x, c, y)
        u = com.microsoft.NhwcConv(x, w) }"""
    plain = """
        skip = Unsqueeze(time, axes)  biased = Add(x, c)  sum = Add(biased, skip)
        first = Transpose<perm=[0,3,1,2]>(sum)
        n = GroupNormalization<num_groups=2>(first, g, c)
        last = Transpose<perm=[0,2,3,1]>(n)  gate = Sigmoid(last)  y = Mul(last, gate)
        left, right = Split<axis=3, num_outputs=2>(biased)  e = Gelu(right)  z = Mul(left, e)
        a = Add(biased, y)
        xt = Transpose<perm=[0,3,1,2]>(x)  wt = Transpose<perm=[0,3,1,2]>(w)  ut = Conv(xt, wt)
        u = Transpose<perm=[0,2,3,1]>(ut) }"""
    weights = {"g": floats(8), "c": floats(8, seed=1), "w": floats(4, 2, 3, 8)}
    call = (floats(2, 3, 5, 8), floats(2, 8))
    agrees(head + fused, call, spelled_out=head + plain, axes=np.array([1, 2]), **weights)


def test_layers_with_a_state(agrees):
    text = """g (float[b,8,s] x, float[b,8,3] history, float[b,2,4,4] state, float[b,s,2] gate)
              => (y, kept, next) {
        c, kept = com.microsoft.CausalConvWithState<activation="silu">(x, w, "", history)
        t = Transpose<perm=[0,2,1]>(c)  rate = Sigmoid(gate)  decay = Neg(rate)
        y, next = com.microsoft.LinearAttention<q_num_heads=2, kv_num_heads=2>(
            t, t, t, state, decay, rate)
    }"""
    calls = [
        (floats(b, 8, s), floats(b, 8, 3), floats(b, 2, 4, 4), floats(b, s, 2)) for b, s, _ in STEPS
    ]
    agrees(text, *calls, w=floats(8, 1, 4) / 4)


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("Attention<q_num_heads=0, kv_num_heads=2>(x, x, x)", "'q_num_heads' is 0"),
        ("Attention<q_num_heads=5, kv_num_heads=5>(x, x, x)", "into 5 equal parts"),
        ("Attention<q_num_heads=3, kv_num_heads=2>(x, x, x)", "differ"),
        ("com.microsoft.Attention<num_heads=2, do_rotary=1>(x, w)", "only 0 is supported"),
        ("com.microsoft.Attention<num_heads=2, qkv_hidden_sizes=[4]>(x, w)", "three positive"),
        ('com.microsoft.MultiHeadAttention<num_heads=2>(x,x,x,"","","","","",w)', "input 8"),
        ('com.microsoft.FusedGemm<activation="Loop">(w, w)', "must be one of"),
    ],
)
def test_refusals(tmp_path, node, cause):
    model = model_of(f"g (float[b,s,12] x) => (y) {{ y = {node} }}", 23, w=floats(12, 12))
    with pytest.raises(tilestitch.UserError, match=cause):
        tilestitch.load(saved(model, tmp_path))
