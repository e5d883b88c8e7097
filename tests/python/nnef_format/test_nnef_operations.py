"""The standard's operations against Khronos' own runtime, and tract's against tract."""

import nnef
import numpy as np
import pytest

import sprat
from helpers import assert_same
from nnef_files import dat, graph, noise, run_tract, write_folder

EXPRESSIONS = "extension KHR_enable_fragment_definitions, KHR_enable_operator_expressions;"
TRACT = "".join(f"extension tract_registry tract_{n};" for n in ("core", "onnx", "transformers"))
X = {"x": noise(2, 4, 6, 7)}
WEIGHTS = {
    "w": noise(6, 4, 3, 2),
    "grouped": noise(4, 2, 3, 2),
    "plane": noise(4, 1, 3, 3),
    "point": noise(4, 4, 1, 1),
    "bias": noise(1, 6),
    "channels": noise(1, 4),
    "matrix": noise(5, 7),
}
# Khronos' runtime has these only as the standard defines them, through other operations.
COMPOUND = """
    separable_conv separable_deconv rms_pool local_response_normalization moments
    local_mean_normalization local_variance_normalization local_contrast_normalization clamp
    prelu l1_normalization l2_normalization batch_normalization area_downsample
    nearest_downsample softabs nearest_upsample linear_quantize logarithmic_quantize
    min_max_linear_quantize add_n copy_n
""".split()  # noqa: SIM905


def write(folder, body, head):
    body = body if ";" in body else f"y = {body};"
    variables = "".join(
        f"{name} = variable<scalar>(label = '{name}', shape = {list(x.shape)});\n"
        for name, x in WEIGHTS.items()
    )
    files = {f"{name}.dat": dat(x) for name, x in WEIGHTS.items()}
    return write_folder(folder, files | {"graph.nnef": graph(variables + body, X, head=head)})


def assert_gives(path, expected, tolerance=1e-5):
    model = sprat.load(path)
    model.save(path / "saved")
    for form in (model, sprat.load(path, plain=True), sprat.load(path / "saved")):
        (result,) = form.run(X).values()
        assert_same(result, np.asarray(expected).astype(result.dtype), tolerance)


UNARY = """neg abs sign exp sin cos tan atan sinh cosh tanh asinh round floor ceil sqr rsqr rcp copy
    sigmoid relu elu selu gelu silu softplus""".split()  # noqa: SIM905
PADS = "padding = [(0, 0), (0, 0), (1, 1), (2, 0)]"


@pytest.mark.parametrize(
    "body",
    [
        *(f"{name}(x)" for name in UNARY),
        *(f"{name}(abs(x) + 1.0)" for name in ("log", "log2", "sqrt", "rsqrt", "acosh")),
        *(f"{name}(tanh(x) * 0.9)" for name in ("asin", "acos", "atanh")),
        *(f"{name}(x, channels)" for name in ("add", "sub", "mul", "div", "min", "max", "prelu")),
        *(f"select({name}(x, channels), x, 3.0)" for name in ("lt", "le", "gt", "ge", "eq", "ne")),
        "select(not(or(and(x > 0.0, x < 1.0), x < -1.0)), channels, x)",
        "pow(abs(x), channels)",
        "leaky_relu(x, alpha = 0.3)",
        "elu(x, alpha = 0.5)",
        "softabs(x, epsilon = 0.1)",
        "clamp(x, -0.5, 0.25)",
        "clamp(x, channels, 0.25)",
        "add_n([x, x * x, channels])",
        "[a, b] = copy_n(x, times = 2); y = a * b;",
        "i = cast<integer>(x * 3.0); y = cast<scalar>(i);",
        "x + constant<scalar>(shape = [1, 4], value = [1.0, 2.0, 3.0, 4.0])",
        "x + constant<scalar>(shape = [2, 4], value = [1.5])",
        "conv(x, w, bias)",
        "conv(x, w, bias, stride = [2, 3], dilation = [2, 1])",
        "conv(x, w, 0.5, padding = [(1, 0), (2, 1)], stride = [2, 1])",
        "conv(x, grouped, groups = 2)",
        "conv(x, plane, channels, groups = 0)",
        "deconv(x, grouped)",
        "deconv(x, grouped, channels, stride = [2, 3], groups = 2)",
        "deconv(x, grouped, padding = [(1, 0), (0, 1)], stride = [2, 2], dilation = [1, 2])",
        "deconv(x, grouped, padding = [(1, 1), (0, 0)], stride = [2, 2],"
        " output_shape = [2, 2, 12, 15])",
        "separable_conv(x, plane, point, channels, stride = [2, 2])",
        "separable_deconv(x, plane, point, channels, stride = [2, 2])",
        *(
            f"{name}(x, size = [1, 1, 3, 3], border = '{border}', {PADS}, stride = [1, 1, 2, 1])"
            for name in ("max_pool", "avg_pool", "box")
            for border in ("constant", "ignore")
        ),
        "max_pool(x, size = [1, 3, 1, 2], stride = [1, 2, 1, 2], border = 'ignore')",
        "box(x, size = [1, 1, 2, 2], dilation = [1, 1, 2, 3], normalize = true)",
        "rms_pool(x, size = [1, 1, 2, 2])",
        f"debox(x, size = [1, 1, 3, 3], stride = [1, 1, 2, 2], {PADS})",
        "debox(x, size = [1, 1, 2, 3], stride = [1, 1, 2, 1])",
        "nearest_upsample(x, factor = [2, 3])",
        "nearest_downsample(x, factor = [2, 3])",
        "area_downsample(x, factor = [2, 3])",
        *(
            f"multilinear_upsample(x, factor = [2, 2], method = '{method}', border = '{border}')"
            for method in ("symmetric", "asymmetric")
            for border in ("replicate", "constant")
        ),
        *(f"{name}_reduce(x, axes = [1, 3])" for name in ("sum", "mean", "min", "max")),
        *(f"{name}_reduce(x, axes = [2])" for name in ("argmin", "argmax")),
        *(f"{name}_reduce(x > 1.0, axes = [1])" for name in ("any", "all")),
        "mean, variance = moments(x, axes = [0, 2]); y = mean + variance;",
        "softmax(x)",
        "local_response_normalization(x, size = [1, 3, 1, 1], alpha = 0.3, beta = 0.75)",
        "local_mean_normalization(x, size = [1, 1, 3, 3])",
        "local_variance_normalization(x, size = [1, 1, 3, 3], bias = 0.1)",
        "local_contrast_normalization(x, size = [1, 1, 3, 3], epsilon = 0.9)",
        "l1_normalization(x, axes = [1], bias = 0.5)",
        "l2_normalization(x, axes = [1, 2], epsilon = 5.0)",
        "batch_normalization(x, channels, sqr(channels), channels, 2.0, epsilon = 0.01)",
        "linear_quantize(x, -1.0, 1.5, bits = 4)",
        "logarithmic_quantize(x, 2.0, bits = 2)",
        "min_max_linear_quantize(x, -1.0, 1.0, bits = 3, signed = true, symmetric = true)",
        "linear(reshape(x, shape = [-1, 7]), matrix, 0.5)",
        "matmul(x, x, transposeA = true)",
        "reshape(x, shape = [0, -1, 3])",
        "reshape(x, shape = [3, -1], axis_start = 1, axis_count = 2)",
        "squeeze(unsqueeze(x, axes = [1, 3]), axes = [1])",
        "transpose(x, axes = [2, 0, 1])",
        "concat([x, x * 2.0], axis = 2)",
        "[a, b] = split(x, axis = 2, ratios = [1, 2]); y = concat([b, a], axis = 2);",
        "[a, b] = unstack(x, axis = 0); y = stack([b, a, b], axis = 2);",
        "tile(x, repeats = [1, 2, 1, 3])",
        "slice(x, axes = [2, 3], begin = [1, -3], end = [0, -1])",
        "slice(x, axes = [2, 3], begin = [5, 0], end = [0, 7], stride = [-2, 3])",
        "i = constant<integer>(shape = [3], value = [3, 0, 1]); y = gather(x, i, axis = 2);",
        *(
            f"pad(x, {PADS}, border = '{border}', value = 1.5)"
            for border in ("constant", "replicate", "reflect", "reflect-even")
        ),
    ],
)
def test_standard(body, tmp_path):
    path = write(tmp_path, body, EXPRESSIONS)
    with nnef.Session(str(path), lowered=COMPOUND) as session:
        (expected,) = session(X["x"])
    assert_gives(path, expected)


def taps(x, size):
    """[rows, columns, taps], for windows that do not overlap."""
    rows, columns = x.shape[2] // size[0], x.shape[3] // size[1]
    cut = x[:, :, : rows * size[0], : columns * size[1]]
    blocks = cut.reshape(2, 4, rows, size[0], columns, size[1]).swapaxes(3, 4)
    return blocks.reshape(2, 4, rows, columns, -1)


def only_maxima(x):
    maxima = taps(x, (2, 3)).max(-1).repeat(2, 2).repeat(3, 3)
    return np.where(x[..., :6] == maxima, maxima, 0)


WINDOW = f"size = [1, 1, 2, 3], stride = [1, 1, 2, 3], padding = {[(0, 0)] * 4}"


@pytest.mark.parametrize(
    ("body", "reference"),
    [
        (f"argmax_pool(x, {WINDOW})", lambda x: taps(x, (2, 3)).argmax(-1)),
        (f"sample(x, argmax_pool(-x, {WINDOW}), {WINDOW})", lambda x: taps(x, (2, 3)).min(-1)),
        (f"m, i = max_pool_with_index(x, {WINDOW}); y = desample(m, i, {WINDOW});", only_maxima),
        ("argmax_reduce(x, axes = [2, 3])", lambda x: x.reshape(2, 4, 1, -1).argmax(-1)[..., None]),
        (
            "box(x, size = [1, 1, 1, 2], border = 'reflect')",
            lambda x: x + np.concatenate([x[..., 1:], x[..., -2:-1]], -1),
        ),
        (
            "conv(x, constant(shape = [1, 4, 1, 2], value = [1.0]), border = 'replicate')",
            lambda x: (x + np.concatenate([x[..., 1:], x[..., -1:]], -1)).sum(1, keepdims=True),
        ),
        ("softmax(x, axes = [2, 3])", lambda x: np.exp(x) / np.exp(x).sum((2, 3), keepdims=True)),
        (
            "zero_point_linear_quantize(x, 1, 0.25, bits = 4, signed = true, symmetric = false)",
            lambda x: (np.clip(np.round(x * 4) + 1, -8, 7) - 1) / 4,
        ),
        (
            "debox(x, size = [1, 1, 1, 2], stride = [1, 1, 1, 2], normalize = true)",
            lambda x: x.repeat(2, 3) / 2,
        ),
        ("round(floor(x * 2.0) + 0.5)", lambda x: np.floor(x * 2) + 1),
    ],
)
def test_standard_beyond_khronos_runtime(body, reference, tmp_path):
    assert_gives(write(tmp_path, body, EXPRESSIONS), reference(X["x"]))


def cast(expression, to):
    return f"tract_core_cast({expression}, to = '{to}')"


CODES = cast("clamp(x * 40.0 + 100.0, 0.0, 255.0)", "u8")
QUANTISED = "a0 = 3, a_scale = 0.02, b0 = 7, b_scale = 0.03, c0 = 100, c_scale = 0.9"
PAIRS = "reshape(x, shape = [4, 42, 2])"


@pytest.mark.parametrize(
    "body",
    [
        "round(floor(x * 2.0) + 0.5)",
        f"max_pool(x, size = [1, 1, 3, 3], {PADS}, border = 'constant')",
        "slice(x, axes = [3], begin = [1], end = [6], stride = [-2])",
        "deconv(x, grouped, channels, padding = [(1, 0), (0, 1)], stride = [2, 1], groups = 2)",
        "tract_core_downsample(x, axis = 3, stride = 2, modulo = 1)",
        "tract_core_downsample(x, axis = 3, stride = -3)",
        "tract_core_dyn_slice(x, 1, 4, len = 3, axis = 2)",
        "tract_core_gelu_approx(x, fast_impl = true)",
        "tract_core_hard_swish(x)",
        "-2.0 ^ 2.0 + x",
        "tract_core_rms_norm(x, axis = 1, eps = 0.1)",
        "tract_core_scaled_rms_norm(x, reshape(channels, shape = [4]), axis = 1)",
        "tract_core_log_softmax(x, axes = [1, 2])",
        "tract_core_product_reduce(x, axes = [0, 1])",
        "tract_core_argmax_reduce_last(floor(x), axes = [2])",
        "tract_core_cumsum(x, axis = 2, exclusive = true, reverse = true)",
        "tract_core_trilu(x, k = 1, upper = false)",
        "a, y = tract_core_topk(x, k = 2, axis = 2, largest = false);",
        f"tract_core_one_hot({cast('x', 'i64')}, axis = 1, dim = 5, value_off = 2.0)",
        f"tract_core_fft({PAIRS}, axis = 1, inverse = true)",
        f"tract_core_stft({PAIRS}, axis = 1, frame = 8, stride = 3, window = [1.0, 2.0, 3.0])",
        "tract_core_einsum([x, matrix], expr = 'abck,nk->nzba', acc = 'f32')",
        f"tract_core_qconv({CODES}, {cast('abs(w) * 9.0', 'u8')},"
        f" {cast('[1, 2, 3, 4, 5, 6]', 'i32')},"
        " dilation = [1, 1], stride = [1, 2], border = 'constant', groups = 1,"
        f" padding = [(1, 0), (0, 0)], {QUANTISED}, output_dt = 'u8')",
        f"tract_core_einsum_q([{CODES}, {cast('abs(matrix) * 9.0', 'u8')}], acc = 'i32',"
        f" expr = 'abmk,nk,,,,,,,->abmn', output = 'u8', bias = {cast(5, 'i32')}, {QUANTISED})",
        cast(cast("x", "QU8(Z:128 S:0.03)"), "f32"),
        "tract_onnx_lrn(x, alpha = 0.5, size = 3)",
        f"tract_onnx_ml_direct_lookup({cast('abs(x) * 2.0', 'i32')}, "
        f" {cast('[5, 6]', 'i64')}, {cast(9, 'i64')})",
        "tract_transformers_sdpa(x, slice(x, axes = [1], begin = [0], end = [2]),"
        " slice(x, axes = [1], begin = [2], end = [4]), scale = 0.3, datum_type = 'f32',"
        " acc_datum_type = 'f32', is_causal = true)",
        "tract_transformers_scaled_masked_softmax(x, x * x, scale = 0.5,"
        " post_softmax_mask = false)",
        "tract_transformers_scaled_masked_softmax(x, x > 1.0, scale = 0.5,"
        " post_softmax_mask = true)",
        f"p = {PAIRS}; y = tract_transformers_apply_rope(p, cos(p), sin(p));",
    ],
)
def test_tract(body, tmp_path):
    path = write(tmp_path, body, TRACT)
    (expected,) = run_tract(path, X.values())
    assert_gives(path, expected)


@pytest.mark.parametrize(("axis", "step"), [(2, 1), (3, -1), (2, 2)])
def test_scan(axis, step, tmp_path):
    head = f"""{TRACT}
    fragment body(piece: tensor<scalar>, gain: tensor<scalar>, so_far: tensor<scalar>)
        -> (next: tensor<scalar>, seen: tensor<scalar>) {{
        next = so_far * tanh(gain) + piece;
        seen = next * so_far;
    }}"""
    body = f"""first = slice(x, axes = [{axis}], begin = [0], end = [{abs(step)}]);
    (all, last, final) = tract_core_scan(
        body = 'body', scan = [('piece', x, {axis}, {step})], full = [('gain', channels)],
        state = [('so_far', first, 'next')],
        output = [('seen', 'full', {axis}, {step}),
                  ('seen', 'last', 0, 0), ('next', 'last', 0, 0)]);
    y = concat([all, last, final], axis = {axis});"""
    path = write(tmp_path, body, head)
    assert_gives(path, *run_tract(path, X.values()))


def test_random_numbers_have_their_distribution(tmp_path):
    call = "tract_onnx_random(datum_type = 'f32', shape = [9999], seed = 1, parameters = [2.0, 5.0]"
    uniform, normal = (
        sprat.load(write(tmp_path, f"{call}, dist = '{name}')", TRACT)).run(X)["y"]
        for name in ("uniform", "normal")
    )
    np.testing.assert_allclose(
        [uniform.min(), uniform.mean(), uniform.max()], [2, 3.5, 5], atol=0.05
    )
    np.testing.assert_allclose([normal.mean(), normal.std()], [2, 5], atol=0.2)
