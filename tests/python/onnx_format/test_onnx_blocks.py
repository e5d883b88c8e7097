"""Composed operators that ONNX's own tests do not reach, against NumPy or ONNX Runtime."""

import math

import gguf
import numpy as np
import pytest

import sprat
from helpers import check, make_model, node, run_onnxruntime, run_sprat


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def check_node(op, feeds, expected, outputs="y", inputs=None, **attributes):
    model = make_model(node(op, inputs or list(feeds), outputs, **attributes), feeds, opset=29)
    check(model, feeds, expected)


def test_gated_activations():
    a, b = normal(0, 3, 5), normal(1, 3, 5)
    check_node("SwiGLU", {"a": a, "b": b}, [a / (1 + np.exp(-2 * a)) * b], alpha=2.0)
    erf = np.vectorize(math.erf, [np.float32])(a / math.sqrt(2))
    check_node("GeGLU", {"a": a, "b": b}, [a * (1 + erf) / 2 * b])
    tanh = np.tanh(math.sqrt(2 / math.pi) * (a + 0.044715 * a**3))
    check_node("GeGLU", {"a": a, "b": b}, [a * (1 + tanh) / 2 * b], approximate="tanh")
    with pytest.raises(sprat.Error, match="same shape"):
        check_node("SwiGLU", {"a": a, "b": b[:1]}, [])


@pytest.mark.parametrize("tokens", [0, 5])
@pytest.mark.parametrize("transposed", [0, 1])
def test_grouped_matmul(tokens, transposed):
    x, weights, bias = normal(0, tokens, 4), normal(1, 3, 4, 6), normal(2, 3, 6)
    groups = np.random.default_rng(3).integers(3, size=(tokens, 2))
    expected = np.einsum("mk,mskn->msn", x, weights[groups]) + bias[groups]
    feeds = {"x": x, "w": weights.swapaxes(1, 2) if transposed else weights, "g": groups, "b": bias}
    check_node("GroupedMatMul", feeds, [expected], transB=transposed)


@pytest.mark.parametrize("length", [0, 1, 9])
@pytest.mark.parametrize(("taps", "dilation"), [(1, 1), (3, 2)])
def test_causal_convolution(length, taps, dilation):
    x, weights, bias = normal(0, 2, 3, length), normal(1, 3, 1, taps), normal(2, 3)
    past = normal(3, 2, 3, (taps - 1) * dilation)
    whole = np.concatenate([past, x], 2)
    y = sum(weights[..., j] * whole[..., j * dilation :][..., :length] for j in range(taps))
    feeds = {"x": x, "w": weights, "b": bias, "past": past}
    expected = [y + bias[:, None], whole[..., length:]]
    check_node("CausalConvWithState", feeds, expected, "y state", dilation=dilation)


@pytest.mark.parametrize("length", [0, 4])
def test_linear_attention_with_more_value_heads(length):
    q, k = normal(0, 2, length, 2, 3), normal(1, 2, length, 2, 3) / 2
    v, state = normal(2, 2, length, 4, 5), normal(3, 2, 4, 3, 5)
    decay, beta = -abs(normal(4, 2, length, 4)), abs(normal(5, 2, length, 4))
    flat = {
        "q": q.reshape(2, length, 6),
        "k": k.reshape(2, length, 6),
        "v": v.reshape(2, length, 20),
    }
    feeds = {**flat, "past": state, "decay": decay, "beta": beta}
    y, states = np.zeros_like(v), np.zeros((2, length, 4, 3, 5), np.float32)
    q, k = q.repeat(2, 2), k.repeat(2, 2)
    for t in range(length):
        state = state * np.exp(decay[:, t, :, None, None])
        update = beta[:, t, :, None] * (v[:, t] - np.einsum("bhk,bhkv->bhv", k[:, t], state))
        states[:, t] = state = state + k[:, t, :, :, None] * update[:, :, None]
        y[:, t] = np.einsum("bhk,bhkv->bhv", q[:, t], state) / math.sqrt(3)
    heads = {"q_num_heads": 2, "kv_num_heads": 2, "v_num_heads": 4}
    expected = [y.reshape(2, length, 20), state, states]
    check_node("LinearAttention", feeds, expected, "y state states", **heads)


@pytest.mark.parametrize(("radix", "group"), [(2, 1), (8, 1), (256, 1), (3, 5), (3, 39), (200, 7)])
@pytest.mark.parametrize("word", [np.uint8, np.uint32])
@pytest.mark.parametrize("count", [0, 41])
def test_pack_and_unpack(radix, group, word, count):
    codes = np.random.default_rng(0).integers(radix, size=(count, 2)).astype(np.uint8)
    bits = (radix**group - 1).bit_length()
    size = np.dtype(word).itemsize
    size *= math.ceil(math.ceil(count / group) * bits / (8 * size))
    streams = [
        sum(code * radix ** (i % group) << i // group * bits for i, code in enumerate(column))
        for column in codes.T.tolist()
    ]
    words = np.stack([np.frombuffer(s.to_bytes(size, "little"), word) for s in streams], 1)
    form = {"bits": bits} if group == 1 else {"radix": radix, "group_size": group}
    output_type = 2 if word is np.uint8 else 12
    check_node("Pack", {"x": codes}, [words], axis=0, output_type=output_type, **form)
    check_node("Unpack", {"x": words, "n": np.array(count)}, [codes], axis=0, **form)
    with pytest.raises(sprat.Error, match="does not hold"):
        check_node("Unpack", {"x": words, "n": np.array(count + 99)}, [], axis=0, **form)


def dequantize_packed(name, blocks, expected):
    attributes = {"format": f"gguf:{name}", "shape": expected.shape}
    check_node("DequantizePacked", {"x": blocks.flatten()}, [expected], **attributes)


@pytest.mark.parametrize(
    "name",
    [
        *("q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k"),
        *("iq4_nl", "iq4_xs", "tq1_0", "tq2_0", "mxfp4", "nvfp4"),
    ],
)
def test_gguf_blocks(name):
    kind = gguf.GGMLQuantizationType[name.upper()]
    size = gguf.GGML_QUANT_SIZES[kind][1]
    blocks = np.random.default_rng(0).integers(256, size=(64, size)).astype(np.uint8)
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(blocks, kind)
    ordinary = (np.isfinite(expected) & ((expected == 0) | (abs(expected) > 1e-30))).all(1)
    assert ordinary.sum() > 32
    dequantize_packed(name, blocks[ordinary], expected[ordinary])


def test_gguf_blocks_that_the_gguf_package_cannot_read():
    codes = np.random.default_rng(0).integers(256, size=288).astype(np.uint8)
    bits = np.unpackbits(codes[:16], bitorder="little").astype(np.float32)
    signed = codes.view(np.int8).astype(np.float32)
    for name, scale, size, numbers in [
        ("q1_0", np.float16([0.5]), 16, 2 * bits - 1),
        ("q2_0", np.float16([0.5]), 16, bits[::2] + 2 * bits[1::2] - 1),
        ("q8_1", np.float16([0.5, 9]), 32, signed[:32]),
        ("q8_k", np.float32([0.5]), 288, signed[:256]),
    ]:
        dequantize_packed(name, np.concatenate([scale.view(np.uint8), codes[:size]]), numbers / 2)
    with pytest.raises(sprat.Error, match="'gguf:iq1_s' is not supported"):
        dequantize_packed("iq1_s", codes, signed)


@pytest.mark.parametrize("extras", [False, True])
def test_embed_layer_normalization(extras):
    ids = np.random.default_rng(0).integers(2, size=(3, 2, 5)).astype(np.int32)
    mask = np.array([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]], np.int32)
    feeds = {"t": ids[0]} | ({"s": ids[1], "mask": mask, "p": ids[2]} if extras else {})
    tables = {name: normal(seed, 6, 8) for seed, name in enumerate(["words", "places", "kinds"])}
    embed = node(
        "EmbedLayerNormalization",
        "t s words places kinds gamma beta mask p" if extras else "t _ words places _ gamma beta",
        "y lengths sum",
        domain="com.microsoft",
        epsilon=1e-3,
    )
    constants = {**tables, "gamma": normal(4, 8), "beta": normal(5, 8)}
    check(make_model(embed, feeds, constants=constants), feeds, run_onnxruntime)


def test_a_loss_refuses_a_class_that_does_not_exist():
    feeds = {"x": normal(0, 2, 3), "t": np.array([3, 0])}
    with pytest.raises(sprat.Error, match="out of range"):
        run_sprat(make_model(node("NegativeLogLikelihoodLoss", "x t"), feeds), feeds)


@pytest.mark.parametrize(
    "retired",
    [
        node("Affine", "x", alpha=2.0, beta=-1.0),
        node("ScaledTanh", "x", alpha=2.0, beta=0.5),
        node("ParametricSoftplus", "x", alpha=2.0, beta=0.5),
        node("ImageScaler", "x", scale=0.5, bias=[1.0, 2.0, 3.0]),
        node("Crop", "x", border=[1, 2, 3, 0]),
        node("Crop", "x", border=[1, 2, 0, 0], scale=[2, 4]),
        node("DynamicSlice", "x starts ends axes"),
    ],
    ids=lambda retired: retired.op_type,
)
def test_retired_operators(retired):
    feeds = {"x": normal(0, 2, 3, 5, 7)}
    constants = {"starts": [1], "ends": [-1], "axes": [3]}
    check(make_model(retired, feeds, constants=constants, opset=8), feeds, run_onnxruntime)
