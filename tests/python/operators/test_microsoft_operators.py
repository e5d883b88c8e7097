"""The smaller operators of ONNX Runtime's own, against ONNX Runtime, and saved to NNEF."""

import numpy as np
import onnxruntime
import pytest
from scipy.spatial.distance import cdist
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn.feature_extraction import FeatureHasher
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.neighbors import KNeighborsRegressor

import sprat
from helpers import assert_same, check, make_model, node, run_onnxruntime, run_sprat


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def model_of(op, operands, outputs="y", fed=None, domain="com.microsoft", opset=21, **attributes):
    """The first `fed` operands are inputs, and the rest constants. Gives the feeds too."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
    given = [(name, np.asarray(x)) for name, x in zip(names, operands, strict=True) if name]
    feeds = dict(given[:fed])
    only = node(op, names, outputs, domain, **attributes)
    return make_model(only, feeds, constants=dict(given[len(feeds) :]), opset=opset), feeds


@pytest.fixture
def compare(tmp_path):
    def with_inputs_and_with_constants(op, *operands, **options):
        for fed in (None, 1):
            model, feeds = model_of(op, operands, fed=fed, **options)
            expected = run_onnxruntime(model, feeds)
            check(model, feeds, expected)
        sprat.load(model.SerializeToString()).save(tmp_path / "saved.nnef.tar")
        assert_same(list(sprat.load(tmp_path / "saved.nnef.tar").run(feeds).values()), expected)

    return with_inputs_and_with_constants


@pytest.mark.parametrize("metric", [{}, {"metric": "euclidean"}, {"metric": "sqeuclidean"}])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("rows", "columns", "depth"), [(1, 2, 1), (11, 37, 5), (70, 300, 33)])
def test_distances(compare, metric, dtype, rows, columns, depth):
    x, points = normal(rows, depth).astype(dtype), normal(columns, depth).astype(dtype)
    compare("CDist", x, points, **metric)


def test_distances_cancel_nothing():
    x = normal(20, 4) + np.float32(1e5)
    x[0] = np.inf
    model, feeds = model_of("CDist", [x[1:], x], metric="euclidean")
    np.testing.assert_allclose(run_sprat(model, feeds)[0], cdist(x[1:], x), rtol=1e-6)


@pytest.mark.parametrize(("rows", "columns", "depth"), [(0, 2, 3), (2, 0, 3), (2, 3, 0)])
def test_distances_of_nothing(rows, columns, depth):
    model, feeds = model_of("CDist", [normal(rows, depth), normal(columns, depth)])
    check(model, feeds, [np.zeros((rows, columns), np.float32)])


@pytest.mark.parametrize(
    ("estimator", "dtype"),
    [
        (KNeighborsRegressor(3), np.float32),
        (GaussianProcessRegressor(RBF(), alpha=0.1, optimizer=None), np.float64),
    ],
)
def test_estimators_that_are_exported_with_distances(estimator, dtype):
    x, rows = normal(90, 4).astype(dtype), normal(30, 4).astype(dtype)
    model = to_onnx(estimator.fit(x, x[:, 0] * x[:, 1]), x, options={"optim": "cdist"})
    assert "CDist" in {n.op_type for n in model.graph.node}
    check(model, {"X": rows}, [estimator.predict(rows).astype(dtype)[:, None]])


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64", "float32", "float64", "O"])
@pytest.mark.parametrize("attributes", [{}, {"positive": 0, "seed": 42}, {"seed": -1}])
def test_murmur_hash(compare, dtype, attributes):
    keys = np.array(["", "a", "ab", "abc", "abcd", "école", "x" * 333, "鰊"], object)
    if dtype != "O":
        keys = np.random.default_rng(0).integers(-(2**40), 2**40, 8).astype(dtype)
    compare("MurmurHash3", keys.reshape(2, 4), **attributes)


def test_exported_feature_hasher():
    words = np.array([["cod", "eel"], ["sprat", "cod"], ["ling", "école"]], object)
    hasher = FeatureHasher(16, input_type="string")
    model = to_onnx(hasher, initial_types=[("x", StringTensorType([None, 2]))])
    (y,) = run_sprat(model, {"x": words})
    np.testing.assert_array_equal(y, hasher.transform(words).toarray())


@pytest.mark.parametrize("shape", [(1, 1), (2, 3, 4, 4), (0, 3, 3), (40, 40)])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f2", 1e-3), ("f4", 1e-7), ("f8", 1e-12)])
def test_inverse(shape, dtype, tolerance):
    x = normal(*shape).astype(dtype)
    check(*model_of("Inverse", [x]), [np.linalg.inv(x.astype("f8")).astype(dtype)], tolerance)


def test_inverse_swaps_rows_and_shows_a_singular_matrix(compare):
    compare("Inverse", np.float32([[0, 2], [4, 0]]))
    (y,) = run_sprat(*model_of("Inverse", [np.float32([[1, 2], [2, 4]])]))
    assert not np.isfinite(y).any()


@pytest.mark.parametrize("quant_type", [0, 1])
@pytest.mark.parametrize("rows", [(1,), (2, 9)])
@pytest.mark.parametrize(
    ("depth", "columns", "block"),
    [(128, 70, 64), (1024, 5, 16), (96, 33, 64), (16, 3, 256), (21, 7, 32), (40, 6, 16)],
)
def test_bitsandbytes_product(compare, quant_type, rows, depth, columns, block):
    rng, count = np.random.default_rng(depth), depth * columns
    codes = rng.integers(0, 256, (count + 1) // 2, np.uint8)
    scales = rng.uniform(0.5, 2, -(-count // block)).astype(np.float32)
    attributes = {"K": depth, "N": columns, "block_size": block, "quant_type": quant_type}
    compare("MatMulBnb4", normal(*rows, depth), codes, scales, **attributes)


def test_bitsandbytes_product_without_transposing():
    weights = [np.arange(96, dtype=np.uint8), np.float32([1, 2, 3])]
    attributes = {"K": 32, "N": 6, "block_size": 64, "quant_type": 1}
    identity = np.eye(32, dtype=np.float32)
    (decoded,) = run_onnxruntime(*model_of("MatMulBnb4", [identity, *weights], **attributes))
    x = normal(4, 6)
    check(*model_of("MatMulBnb4", [x, *weights], transB=0, **attributes), [x @ decoded.T])


GEMM_ACTIVATIONS = [
    "Celu", "Elu", "HardSigmoid", "LeakyRelu", "ParametricSoftplus", "Relu", "ScaledTanh", "Selu",
    "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu",
]  # fmt: skip


@pytest.mark.parametrize("activation", GEMM_ACTIVATIONS)
def test_fused_gemm(compare, activation):
    attributes = {"activation_alpha": 0.4, "activation_beta": 0.7, "activation_gamma": 1.3}
    attributes |= {"alpha": 0.5, "beta": 2.0, "transB": 1, "activation": activation}
    compare("FusedGemm", normal(5, 8), normal(7, 8), normal(7), **attributes)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [(name, {}) for name in ["HardSwish", "Relu", "Sigmoid", "Tanh"]]
    + [(name, {"activation_params": [0.2, 0.6]}) for name in ["Clip", "HardSigmoid"]]
    + [("LeakyRelu", {"activation_params": [0.2]})],
)
def test_fused_conv(compare, activation, parameters):
    operands = normal(1, 2, 6, 6), normal(3, 2, 3, 3), normal(3), normal(1, 3, 4, 4)
    compare("FusedConv", *operands, activation=activation, **parameters)


IMAGE = normal(2, 3, 4, 5)
OLD = {"domain": "", "opset": 8}


@pytest.mark.parametrize(
    ("op", "operands", "options"),
    [
        ("ExpandDims", [IMAGE, np.int32(-1)], {}),
        ("ExpandDims", [IMAGE, np.int32([1])], {}),
        ("GatherND", [IMAGE, np.int32([[1, 2], [0, -1]])], {}),
        ("GridSample", [IMAGE, normal(2, 3, 3, 2)], {}),
        ("GridSample", [IMAGE, normal(2, 3, 3, 2)], {"mode": "bicubic", "padding_mode": "border"}),
        ("Pad", [IMAGE, [[0, 0, 1, -1, 0, 1, 2, 0]], np.float32([7])], {}),
        ("Pad", [IMAGE, [0, 0, 1, 2, 0, 0, 2, 0]], {"mode": "reflect"}),
        ("Range", [np.float32([0.5]), np.float32([4])], {}),
        ("Range", [np.int16(9), np.int16(-2), np.int16(-3)], {}),
        ("TransposeMatMul", [IMAGE, IMAGE], {"transA": 1, "alpha": 0.5}),
        ("Trilu", [IMAGE], {}),
        ("Trilu", [IMAGE, -1], {"upper": 0}),
        ("Unique", [np.float32([5, 1, 1, 3, 5, 1])], {"outputs": "y places counts"}),
        ("Scale", [IMAGE], {**OLD, "scale": 2.5}),
        ("MeanVarianceNormalization", [IMAGE], OLD),
        ("MeanVarianceNormalization", [IMAGE], {**OLD, "across_channels": 1}),
        ("MeanVarianceNormalization", [IMAGE], {**OLD, "normalize_variance": 0}),
    ],
)
def test_namesakes_have_their_own_meaning(compare, op, operands, options):
    compare(op, *operands, **options)


@pytest.mark.parametrize(
    ("shape", "state", "channels_last"),
    [((2, 6, 5), (2, 6, 4), 0), ((2, 5, 6), (2, 4, 6), 1), ((2, 5, 2, 3), (2, 4, 2, 3), 1)],
)
def test_causal_convolution(compare, shape, state, channels_last):
    options = {"channels_last": channels_last, "dilation": 2, "activation": "silu", "ndim": 1}
    for past in (None, normal(*state)):
        operands = normal(*shape), normal(6, 1, 3), normal(6), past
        compare("CausalConvWithState", *operands, outputs="y state", **options)


@pytest.mark.parametrize(
    ("queries", "keys", "values"),
    [(2, 2, 2), (4, 2, 2), (4, 1, 2), (2, 4, 4), (2, 2, 4), (1, 2, 4)],
)
@pytest.mark.parametrize("decay_width", [1, 3])
def test_linear_attention(compare, queries, keys, values, decay_width):
    q, k, v = normal(2, 6, queries * 3) + 1, normal(2, 6, keys * 3) / 2, normal(2, 6, values * 5)
    gates = -abs(normal(2, 6, values * decay_width)), abs(normal(2, 6, values)) / 2
    options = {"q_num_heads": queries, "kv_num_heads": values, "outputs": "y state"}
    compare("LinearAttention", q, k, v, normal(2, values, 3, 5), *gates, **options)


def test_every_namesake_that_onnx_runtime_runs_is_known():
    kernels = onnxruntime.capi.onnxruntime_pybind11_state.get_all_opkernel_def()
    standard = {k.op_name for k in kernels if k.domain == ""}
    for name in standard & {k.op_name for k in kernels if k.domain == "com.microsoft"}:
        with pytest.raises(sprat.Error, match="input 0 is missing"):
            run_sprat(*model_of(name, []))


BNB4 = {"K": 16, "N": 4, "block_size": 16, "quant_type": 0}
BYTES = np.zeros(32, np.uint8)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "message"),
    [
        ("CDist", [normal(2, 3), normal(2, 3)], {"metric": "cosine"}, "cosine"),
        ("CDist", [normal(2, 3), normal(2, 4)], {}, "equally many"),
        ("Inverse", [normal(2, 3)], {}, "square"),
        ("MurmurHash3", [BYTES], {}, "not uint8"),
        ("MatMulBnb4", [normal(1, 16), BYTES[1:], normal(4)], BNB4, "weights must be 32"),
        ("MatMulBnb4", [normal(1, 16), BYTES, normal(3)], BNB4, "scales must be 4"),
        ("MatMulBnb4", [normal(1, 16), BYTES, normal(4)], BNB4 | {"quant_type": 2}, "quant_type"),
        ("FusedGemm", [normal(2, 2)] * 2, {"activation": "ScaledTanh"}, "activation_alpha"),
        ("GatherND", [IMAGE, [[0]]], {"batch_dims": 1}, "no attribute 'batch_dims'"),
        ("Unique", [normal(3)], {"sorted": 1}, "no attribute 'sorted'"),
        ("CausalConvWithState", [IMAGE, IMAGE], {"ndim": 2}, "'ndim' must be 1"),
    ],
)
def test_bad_requests(op, operands, attributes, message):
    with pytest.raises(sprat.Error, match=message):
        run_sprat(*model_of(op, operands, **attributes))
