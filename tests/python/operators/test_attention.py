"""Attention against NumPy in float64, and Microsoft's forms against ONNX Runtime."""

import numpy as np
import pytest

import sprat
from helpers import (
    check,
    check_threads,
    lowered,
    make_model,
    node,
    normal,
    run_onnxruntime,
    run_reference,
    run_sprat,
)

LOWEST = np.finfo(np.float32).min


def attend(q, k, v, bias, scale, softcap=0.0):
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1).astype(np.float64) for x in (k, v))
    scores = q @ k.swapaxes(-1, -2) * scale
    scores = (np.tanh(scores / softcap) * softcap if softcap else scores) + bias
    best = scores.max(-1, keepdims=True)
    weights = np.exp(scores - np.where(np.isinf(best), 0, best))
    return (weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ v).astype(np.float32)


def random_mask(rng, shape):
    shape = [s if rng.random() < 0.6 else 1 for s in shape[:-1]][rng.integers(3) :] + shape[-1:]
    keys = np.arange(shape[-1])
    begin, end = np.sort(rng.integers(0, shape[-1] + 1, (2, *shape[:-1], 1)), axis=0)
    visible = [rng.random(shape) < 0.6, keys < end, (begin <= keys) & (keys < end)][rng.integers(3)]
    if rng.random() < 0.3:
        return visible, np.where(visible, 0, -np.inf)
    shown = normal(rng, *shape) * rng.integers(2)
    mask = np.where(visible, shown, rng.choice([-np.inf, LOWEST])).astype(np.float32)
    return mask, mask


@pytest.mark.parametrize("seed", range(5))
def test_random_attention(seed):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        batch, shared, group = rng.integers(1, 4, 3)
        queries, keys = rng.choice([1, 2, 5, 17, 40, 70]), rng.choice([1, 3, 16, 49, 100, 210])
        depth, value_depth = rng.choice([1, 8, 32, 37, 64, 150], 2)
        feeds = {
            "q": normal(rng, batch, shared * group, queries, depth),
            "k": normal(rng, batch, shared, keys, depth),
            "v": normal(rng, batch, shared, keys, value_depth),
        }
        bias, offset = np.zeros((queries, keys)), 0
        if rng.random() < 0.7:
            feeds["mask"], added = random_mask(rng, [batch, shared * group, queries, keys])
            bias = bias + added
        if rng.random() < 0.3:
            feeds["lengths"] = rng.integers(0, keys + 1, batch)
            offset = feeds["lengths"][:, None, None, None] - queries
            bias = np.where(np.arange(keys) < offset + queries, bias, -np.inf)
        ahead = np.arange(keys) - np.arange(queries)[:, None] - offset
        left, right = (int(w) for w in rng.choice([-1, -1, 0, 20], 2))
        bias = np.where((left < 0 or ahead >= -left) & (right < 0 or ahead <= right), bias, -np.inf)
        softcap = float(rng.choice([0, 0, 2]))
        names = [
            name if name in feeds else "" for name in ["q", "k", "v", "mask", "", "", "lengths"]
        ]
        windows = {"left_window_size": left, "right_window_size": right}
        model = make_model(node("Attention", names, softcap=softcap, **windows), feeds, opset=25)
        check(model, feeds, [attend(*(feeds[x] for x in "qkv"), bias, depth**-0.5, softcap)], 2e-6)
        check_threads(model, feeds)


@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize("fill", [-np.inf, LOWEST])
def test_hidden_keys_never_leak(queries, fill):
    rng = np.random.default_rng(0)
    hidden = np.isin(np.arange(60), [0, 7, 8, 30, 58, 59])
    feeds = {x: normal(rng, 1, 2, queries if x == "q" else 60, 24) for x in "qkv"}
    feeds["mask"] = np.where(hidden, fill, 0).astype(np.float32)[None]
    expected = attend(*feeds.values(), 24**-0.5)
    feeds["k"][:, 0, hidden], feeds["v"][:, :, hidden] = np.nan, np.inf
    check(make_model(node("Attention", "q k v mask"), feeds), feeds, [expected])


def test_nan_in_a_query_shows_in_its_row_only():
    rng = np.random.default_rng(0)
    feeds = {x: normal(rng, 1, 1, 9, 8) for x in "qkv"}
    feeds["q"][0, 0, 4, 0] = np.nan
    [y] = run_sprat(make_model(node("Attention", "q k v"), feeds), feeds)
    np.testing.assert_array_equal(np.isnan(y[0, 0]).all(1), np.arange(9) == 4)
    assert np.isnan(y).sum() == 8


def test_doubles_keep_their_precision():
    rng = np.random.default_rng(0)
    feeds = {x: rng.standard_normal((2, 4 if x == "q" else 2, 5, 8)) for x in "qkv"}
    check(make_model(node("Attention", "q k v", is_causal=1), feeds), feeds, tolerance=1e-14)


def test_uneven_heads_are_refused():
    feeds = {x: np.ones((1, 3 if x == "q" else 2, 2, 4), np.float32) for x in "qkv"}
    with pytest.raises(sprat.Error, match="3 query heads cannot share 2"):
        run_sprat(make_model(node("Attention", "q k v"), feeds), feeds)


TRANSPOSED = node("Transpose", "k", "kt", perm=[0, 1, 3, 2])
PRODUCT = [TRANSPOSED, node("MatMul", "q kt", "s")]
SPELLINGS = {
    "eager": [*PRODUCT, node("Div", "s four", "t"), node("Add", "mask t", "scores")],
    "scaled operands": [
        TRANSPOSED,
        node("Mul", "q half", "qs"),
        node("Mul", "half kt", "ks"),
        node("MatMul", "qs ks", "s"),
        node("Add", "s mask", "scores"),
    ],
    "filled": [*PRODUCT, node("Where", "visible s lowest", "t"), node("Add", "t mask", "scores")],
    "filled last": [
        *PRODUCT,
        node("Add", "s mask", "t"),
        node("Where", "visible lowest t", "scores"),
    ],
    "capped": [
        *PRODUCT,
        node("Mul", "s half", "t"),
        node("Tanh", "t", "u"),
        node("Mul", "u four", "scores"),
    ],
    "einsum": [
        node("Einsum", "q k", "s", equation="bhid,bhjd->bhij"),
        node("Add", "s mask", "scores"),
    ],
    "joined swap": [
        node("Reshape", "k joined", "a"),
        node("Transpose", "a", "b", perm=[0, 2, 1]),
        node("Reshape", "b parted", "kt"),
        node("MatMul", "q kt", "scores"),
    ],
}


@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_are_recognised(spelling, guarded):
    rng = np.random.default_rng(0)
    feeds = {x: normal(rng, 2, 3, 7 if x == "q" else 20, 16) for x in "qkv"}
    feeds["visible"] = rng.random((7, 20)) < 0.5
    feeds["mask"] = np.where(rng.random((2, 1, 7, 20)) < 0.7, 0, -np.inf).astype(np.float32)
    feeds["mask"][0, 0, 2], feeds["mask"][1, 0, 3] = -np.inf, LOWEST
    numbers = {"four": 4, "half": 0.5, "zero": 0, "lowest": LOWEST}
    constants = {name: np.array(x, np.float32) for name, x in numbers.items()}
    constants |= {"joined": np.array([-1, 20, 16]), "parted": np.array([2, 3, 16, 20])}
    guard = [node("IsNaN", "p", "bad"), node("Where", "bad zero p", "w")] * guarded
    nodes = [*SPELLINGS[spelling], node("Softmax", "scores", "p"), *guard]
    model = make_model(
        [*nodes, node("MatMul", "w v" if guarded else "p v")], feeds, None, constants
    )
    steps = set(lowered(model))
    assert "attention" in steps
    assert not steps & {"softmax", "matmul", "fused_matmul", "reshape"}
    with np.errstate(all="ignore"):
        check(model, feeds, run_reference)


def test_shifted_windows_are_recognised():
    rng = np.random.default_rng(0)
    feeds = {x: normal(rng, 6, 2, 9, 8) for x in "qkv"}
    bias = normal(rng, 2, 9, 9)
    shift = np.where(rng.random((3, 1, 9, 9)) < 0.3, -100, 0).astype(np.float32)
    feeds |= {"bias": bias, "shift": shift}
    nodes = [
        node("Constant", [], ["by_window"], value_ints=[-1, 3, 2, 9, 9]),
        node("Constant", [], ["by_batch"], value_ints=[-1, 2, 9, 9]),
        node("Transpose", ["k"], ["keys"], perm=[0, 1, 3, 2]),
        node("MatMul", ["q", "keys"], ["scores"]),
        node("Add", ["scores", "bias"], ["biased"]),
        node("Reshape", ["biased", "by_window"], ["parted"]),
        node("Add", ["parted", "shift"], ["shifted"]),
        node("Reshape", ["shifted", "by_batch"], ["joined"]),
        node("Softmax", ["joined"], ["weights"]),
        node("MatMul", ["weights", "v"]),
    ]
    model = make_model(nodes, feeds)
    mask = bias + np.tile(shift, (2, 1, 1, 1))
    check(model, feeds, [attend(*(feeds[x] for x in "qkv"), mask, 1.0)], 2e-6)
    assert "attention" in lowered(model)


def check_microsoft(op, names, outputs, feeds, **attributes):
    names = [name if name in feeds else "" for name in names.split()]
    typed = dict.fromkeys(outputs.split(), (np.float32, None))
    model = make_model(node(op, names, outputs, "com.microsoft", **attributes), feeds, typed)
    check(model, feeds, run_onnxruntime)


MASKS = [None, [9, 4], [9, 7, 0, 2], np.arange(18).reshape(2, 9) % 4 < 3]


@pytest.mark.parametrize("mask", [*MASKS, np.arange(90).reshape(2, 5, 9) % 4 < 3])
@pytest.mark.parametrize("causal", [0, 1])
def test_microsoft_attention(mask, causal):
    rng = np.random.default_rng(0)
    feeds = {"x": normal(rng, 2, 5, 10), "w": normal(rng, 10, 72) / 3, "b": normal(rng, 72)}
    feeds["past"] = normal(rng, 2, 2, 3, 4, 8)
    if mask is not None:
        feeds["mask"] = np.array(mask, np.int32)
    attributes = {"num_heads": 3, "unidirectional": causal}
    check_microsoft("Attention", "x w b mask past", "y present", feeds, **attributes)


def test_microsoft_attention_with_wider_values():
    rng = np.random.default_rng(0)
    feeds = {"x": normal(rng, 2, 5, 10), "w": normal(rng, 10, 28) / 3, "b": normal(rng, 28)}
    feeds["bias"] = normal(rng, 1, 2, 5, 5)
    attributes = {"num_heads": 2, "qkv_hidden_sizes": [8, 8, 12], "scale": 0.2}
    check_microsoft("Attention", "x w b _ _ bias", "y", feeds, **attributes)


@pytest.mark.parametrize("mask", [MASKS[0], MASKS[1], MASKS[3]])
@pytest.mark.parametrize("form", ["plain", "past", "cached"])
def test_multi_head_attention(mask, form):
    rng = np.random.default_rng(0)
    shape = {"plain": (2, 9, 24), "past": (2, 5, 24), "cached": (2, 3, 9, 8)}[form]
    feeds = {"q": normal(rng, 2, 5, 24), "k": normal(rng, *shape), "v": normal(rng, *shape)}
    feeds |= {"b": normal(rng, 72), "bias": normal(rng, 2, 1, 5, 9)}
    if form == "past":
        feeds |= {"pk": normal(rng, 2, 3, 4, 8), "pv": normal(rng, 2, 3, 4, 8)}
    if mask is not None:
        feeds["mask"] = np.array(mask, np.int32)
    outputs = "y k2 v2 scores" if form == "past" and mask is None else "y k2 v2"
    attributes = {"num_heads": 3, "unidirectional": int(form == "past" and mask is not None)}
    names = "q k v b mask bias pk pv"
    check_microsoft(
        "MultiHeadAttention", names, outputs if form == "past" else "y", feeds, **attributes
    )


@pytest.mark.parametrize(("batch", "length", "past"), [(2, 6, 0), (2, 1, 7), (1, 3, 5)])
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"do_rotary": 1, "local_window_size": 3},
        {"do_rotary": 1, "rotary_interleaved": 1, "softcap": 2.0},
        {"smooth_softmax": 1, "scale": 0.3},
    ],
)
@pytest.mark.parametrize("packed", [False, True])
def test_group_query_attention(batch, length, past, attributes, packed):
    rng = np.random.default_rng(0)
    feeds = {"q": normal(rng, batch, length, 256 if packed else 128)}
    if packed:
        feeds["sinks"] = normal(rng, 4)
    else:
        feeds |= {x: normal(rng, batch, length, 64) for x in "kv"}
    feeds |= {x: normal(rng, batch, 2, past, 32) for x in ["pk", "pv"]}
    feeds["last"] = np.full(batch, past + length - 1, np.int32)
    feeds["total"] = np.array(past + length, np.int32)
    if "do_rotary" in attributes:
        feeds |= {x: normal(rng, 12, 8 if packed else 16) for x in ["cos", "sin"]}
    names = "q k v pk pv last total cos sin _ _ sinks"
    attributes = {"num_heads": 4, "kv_num_heads": 2, **attributes}
    check_microsoft("GroupQueryAttention", names, "y k2 v2", feeds, **attributes)


@pytest.mark.parametrize(
    ("batch", "length", "past"), [(1, 4, 0), (3, 4, 0), (3, 1, 0), (3, 1, 5), (1, 3, 2)]
)
@pytest.mark.parametrize("spare", [0, 2])
def test_group_query_attention_with_position_ids(batch, length, past, spare):
    rng = np.random.default_rng(length)
    feeds = {x: normal(rng, batch, length, 32) for x in "qkv"}
    feeds |= {x: normal(rng, batch, 2, past, 16) for x in ["pk", "pv"]}
    feeds["last"] = np.full(batch, past + length - 1, np.int32)
    feeds["total"] = np.array(past + length, np.int32)
    feeds |= {x: normal(rng, 16, 8) for x in ["cos", "sin"]}
    feeds["ids"] = rng.integers(0, 12, (batch, length + spare))
    attributes = {"num_heads": 2, "kv_num_heads": 2, "do_rotary": 1}
    check_microsoft("GroupQueryAttention", " ".join(feeds), "y k2 v2", feeds, **attributes)


@pytest.mark.parametrize(
    ("positions", "message"), [([[2]], "one position for each token"), ([[0, -1, 1]], "negative")]
)
def test_rotary_embedding_refuses_positions_that_do_not_fit(positions, message):
    feeds = {"x": np.ones((1, 3, 4), np.float32), "positions": np.array(positions)}
    feeds |= {x: np.ones((9, 2), np.float32) for x in ["cos", "sin"]}
    model = make_model(node("RotaryEmbedding", list(feeds), domain="com.microsoft"), feeds)
    with pytest.raises(sprat.Error, match=message):
        run_sprat(model, feeds)


@pytest.mark.parametrize("shape", [(2, 5, 24), (2, 3, 5, 8)])
@pytest.mark.parametrize("positions", [np.array([3]), np.arange(10).reshape(2, 5)[:, ::-1]])
@pytest.mark.parametrize(
    "attributes", [{}, {"interleaved": 1, "rotary_embedding_dim": 4, "num_heads": 3}]
)
def test_microsoft_rotary_embedding(shape, positions, attributes):
    rng = np.random.default_rng(0)
    feeds = {"x": normal(rng, *shape), "positions": positions.copy()}
    feeds |= {x: normal(rng, 12, 2 if attributes else 4) for x in ["cos", "sin"]}
    check_microsoft("RotaryEmbedding", "x positions cos sin", "y", feeds, **attributes)
