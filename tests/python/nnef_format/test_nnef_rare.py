"""Operations that Khronos' runtime lacks, against NumPy, and tract's rarer ones against tract."""

import itertools

import numpy as np
import pytest

import sprat
from helpers import assert_same
from nnef_files import dat, graph, noise, run_tract, streamed, tract_nnef, write_folder

TRACT = "extension tract_registry tract_core; extension tract_registry tract_transformers;"
BORDERS = {"replicate": "edge", "reflect": "reflect", "reflect-even": "symmetric"}


def write(folder, body, feeds, weights=None, outputs="y", head=""):
    weights = weights or {}
    variables = "".join(
        f"{name} = variable<scalar>(label = '{name}', shape = {list(x.shape)});\n"
        for name, x in weights.items()
    )
    files = {f"{name}.dat": dat(x) for name, x in weights.items()}
    text = graph(variables + body, feeds, outputs, head)
    return write_folder(folder, files | {"graph.nnef": text})


def forms(path):
    model = sprat.load(path)
    model.save(path / "saved")
    return model, sprat.load(path, plain=True), sprat.load(path / "saved")


def assert_gives(path, feeds, *expected):
    for model in forms(path):
        assert_same(list(model.run(feeds).values()), list(expected), 1e-5)


def reversed_taps(x, size, stride, dilation, padding, extents, border):
    """What each tap adds to the last two axes, by the standard's formula."""
    margin = 9
    wide = np.pad(x.astype(float), [(0, 0), (0, 0), *[(margin, margin)] * 2], BORDERS[border])
    taps = np.zeros((*x.shape[:2], *extents, *size))
    for i, j in itertools.product(np.ndindex(*extents), np.ndindex(*size)):
        source, rest = np.divmod(np.add(i, padding) - np.multiply(j, dilation), stride)
        if not rest.any():
            taps[(..., *i, *j)] = wide[(..., *(source + margin))]
    return taps


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("seed", range(12))
def test_reverse_borders(border, seed, tmp_path):
    rng = np.random.default_rng(seed)
    size, stride, dilation = (rng.integers(1, top, 2) for top in (5, 4, 3))
    x = noise(2, 3, 7, 8)
    full = (np.array(x.shape[2:]) - 1) * stride + (size - 1) * dilation + 1
    extra = rng.integers(0, stride) * (seed % 2)
    if seed % 3:
        before, after = rng.integers(0, 3, (2, 2))
        pads = list(zip(before.tolist(), after.tolist(), strict=True))
        extents = full - before - after + extra
    else:
        pads, extents = [], x.shape[2:] * stride - extra
        before = np.maximum(full - extents, 0) // 2
    taps = reversed_taps(x, size, stride, dilation, before, extents, border)
    w, bias = noise(3, 2, *size), noise(1, 2)
    size, stride, dilation, extents = (v.tolist() for v in (size, stride, dilation, extents))
    body = f"""
    y = deconv(x, w, bias, border = '{border}', padding = {pads}, stride = {stride},
        dilation = {dilation}, output_shape = {[2, 2, *extents] if seed % 2 else []});
    z = debox(x, size = {[1, 1, *size]}, border = '{border}', stride = {[1, 1, *stride]},
        padding = {pads and [(0, 0), (0, 0), *pads]}, dilation = {[1, 1, *dilation]},
        output_shape = {[2, 3, *extents] if seed % 2 else []}, normalize = true);"""
    path = write(tmp_path, body, {"x": x}, {"w": w, "bias": bias}, "y, z")
    y = np.einsum("bchwij,coij->bohw", taps, w) + bias[..., None, None]
    assert_gives(path, {"x": x}, y.astype("f"), taps.mean((4, 5)).astype("f"))


def resampled(image, roi, sizes, method):
    for axis, (start, end, count) in enumerate(zip(*roi.reshape(2, -1), sizes, strict=True), 1):
        i, factor = np.arange(count), count / (end - start)
        places = start + {
            "symmetric": (i - (factor - 1) / 2) / factor,
            "asymmetric": i / factor,
            "aligned": np.linspace(0, end - start - 1, count),
        }[method]  # fmt: skip
        weights = [np.interp(places, range(len(row)), row) for row in np.eye(image.shape[axis])]
        image = np.moveaxis(np.tensordot(image, weights, (axis, 0)), -1, axis)
    return image


@pytest.mark.parametrize("method", ["symmetric", "asymmetric", "aligned"])
@pytest.mark.parametrize("sizes", [[5], [3, 4], [2, 1, 3]])
def test_regions(method, sizes, tmp_path):
    rng = np.random.default_rng(len(sizes))
    starts = rng.uniform(-1, 3, (4, len(sizes)))
    rois = np.hstack([starts, starts + rng.uniform(1, 5, starts.shape)]).astype("f")
    x = noise(2, 3, *(6, 7, 5)[: len(sizes)])
    feeds = {"x": x, "rois": rois, "images": np.array([[1], [0], [1], [1]])}
    rate = [2, 3, 1][: len(sizes)]
    common = f"x, rois, images, output_size = {sizes}"
    aligned = f"{common}, sampling_rate = {rate}, resize_method = '{method}'"
    body = f"""y = roi_resample({common}, method = '{method}');
        mean = avg_roi_align({aligned}); top = max_roi_align({aligned});"""
    regions = list(zip(x[feeds["images"][:, 0]], rois.astype(float), strict=True))
    y, fine = (
        np.array([resampled(*region, counts, method) for region in regions], "f")
        for counts in (sizes, np.multiply(sizes, rate))
    )
    cells = fine.reshape(4, 3, *np.stack([sizes, rate], 1).flat)
    within = tuple(range(3, cells.ndim, 2))
    path = write(tmp_path, body, feeds, outputs="y, mean, top")
    assert_gives(path, feeds, y, cells.mean(within), cells.max(within))
    with pytest.raises(sprat.Error, match="range"):
        sprat.load(path).run(feeds | {"images": feeds["images"] + 1})


@pytest.mark.parametrize("method", ["symmetric", "asymmetric", "aligned"])
def test_a_whole_region_is_upsampled(method, tmp_path):
    feeds = {"x": noise(1, 2, 3, 4), "rois": np.float32([[0, 0, 3, 4]]), "images": np.array([0])}
    body = f"""y = roi_resample(x, rois, images, output_size = [6, 12], method = '{method}');
        z = multilinear_upsample(x, factor = [2, 3], method = '{method}');"""
    y, z = sprat.load(write(tmp_path, body, feeds, outputs="y, z")).run(feeds).values()
    assert_same(y, z, 1e-5)


def pooled(image, roi, sizes, reduce):
    start, end = np.floor(roi + 0.5).astype(int).reshape(2, -1)
    span = np.maximum(end - start, 0)
    y = np.zeros((len(image), *sizes), "f")
    for index in np.ndindex(*sizes):
        first = start + index * (span // sizes)
        limit = first + np.ceil(span / sizes).astype(int)
        cell = image[(..., *map(slice, first.clip(0), limit.clip(0)))]
        if cell.size:
            y[(..., *index)] = reduce(cell.reshape(len(image), -1), 1)
    return y


@pytest.mark.parametrize("count", [0, 24])
@pytest.mark.parametrize("sizes", [[3], [3, 2], [2, 1, 3]])
def test_pooled_regions(sizes, count, tmp_path):
    rng = np.random.default_rng(len(sizes))
    starts = rng.integers(-6, 10, (count, len(sizes))) / 2
    rois = np.hstack([starts, starts + rng.uniform(-1, 9, starts.shape)]).astype("f")
    rois[:1, len(sizes) :] = 1e9
    x = noise(2, 3, *(9, 7, 8)[: len(sizes)])
    feeds = {"x": x, "rois": rois, "images": rng.integers(0, 2, (count, 1))}
    common = f"x, rois, images, output_size = {sizes}"
    body = f"y = avg_roi_pool({common}); z = max_roi_pool({common});"
    regions = list(zip(x[feeds["images"][:, 0]], rois.astype(float), strict=True))
    expected = (
        np.float32([pooled(*region, sizes, reduce) for region in regions]).reshape(-1, 3, *sizes)
        for reduce in (np.mean, np.max)
    )
    assert_gives(write(tmp_path, body, feeds, outputs="y, z"), feeds, *expected)


def test_updates_last_in_a_state(tmp_path):
    x, a, b = noise(3, 2, 4)
    body = "new_a = update(a, b); sum = a + x; new_b = update(b, sum); y = new_a * a;"
    for model in forms(write(tmp_path, body, {"x": x}, {"a": a, "b": b})):
        state = model.state(carry={"a.next": "a", "b.next": "b"})
        first, second = a, b
        for _ in range(4):
            assert_same(state.run({"x": x})["y"], first * second, 1e-6)
            first, second = second, first + x


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = update(w, x); z = update(w, x);", "updated once"),
        ("z = x + x; y = update(z, x);", "only a variable"),
        ("y = update(w, 1.0);", "of the variable's shape"),
        ("y = max_roi_pool(x, x, 0, output_size = [1]);", "'rois' must be a matrix"),
        ("y = tract_transformers_window_kv_sdpa(x, x, x, axis = 2, window = 0);", "above zero"),
        ("y = tract_transformers_window_kv_sdpa(x, x, x, axis = 2, window = 1);", "heads, tokens"),
        ("y = roi_resample(x, x, 0, output_size = [1]);", "'rois' must be a matrix"),
        ("y = roi_resample(x, [[0.0, 1.0]], 0, output_size = [0]);", "'output_size' must be"),
        ("y = desample(x, 0, size = [1, 1, 1], border = 'reflect');", "allows no other"),
    ],
)
def test_refusals(body, message, tmp_path):
    x = noise(1, 2, 3)
    with pytest.raises(sprat.Error, match=message):
        sprat.load(write(tmp_path, body, {"x": x}, {"w": x}))


def test_kv_cache(tmp_path):
    body = """x = tract_core_external(datum_type = 'f32', shape = [B, S, 3]);
    past = tract_core_cast(P, to = 'f32');
    shifted = add(x, past);
    y = tract_transformers_dyn_kv_cache(shifted, name = 'keys', axis = 1, datum_type = 'f32',
        past_sequence_shape = [B, P, 3], input_sequence_shape = [B, S, 3]);"""
    head = TRACT + "".join(f"extension tract_symbol {name};" for name in "BSP")
    text = f"version 1.0; {head} graph g(x) -> (y) {{ {body} }}"
    path = write_folder(tmp_path, {"graph.nnef": text})
    steps = [noise(2, length, 3) for length in (4, 1, 2)]
    peer = tract_nnef().load(path).into_runnable().spawn_state()
    expected = [peer.run([x])[0].to_numpy() for x in steps]
    assert expected[-1].shape == (2, 7, 3)
    for model in forms(path):
        state = model.state(carry={"keys.next": "keys"})
        assert_same([state.run({"x": x})["y"] for x in steps], expected, 1e-6)


def assert_steps_like_tract(folder, body, heads, lengths, caches):
    inputs = "".join(
        f"{name} = tract_core_external(datum_type = 'f32', shape = [B, {count}, S, 8]);"
        for name, count in heads.items()
    )
    head = TRACT + "".join(f"extension tract_symbol {name};" for name in "BSP")
    text = f"version 1.0; {head} graph g({', '.join(heads)}) -> (y) {{ {inputs} {body} }}"
    path = write_folder(folder, {"graph.nnef": text})
    rng = np.random.default_rng(0)
    steps = [
        {name: rng.standard_normal((2, count, length, 8), "f") for name, count in heads.items()}
        for length in lengths
    ]
    peer = tract_nnef().load(path).into_runnable().spawn_state()
    expected = [peer.run(list(feeds.values()))[0].to_numpy() for feeds in steps]
    for model in forms(path):
        state = model.state(carry={f"{name}.next": name for name in caches})
        assert_same([state.run(feeds)["y"] for feeds in steps], expected, 1e-5)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("per_channel", [0, 1])
def test_quantised_kv_cache(bits, per_channel, tmp_path):
    body = f"""y = tract_transformers_quantized_dyn_kv_cache(x, name = 'keys', axis = 2,
        bits = {bits}, per_channel = {per_channel}, datum_type = 'f32',
        past_sequence_shape = [B, 2, P, 8], input_sequence_shape = [B, 2, S, 8]);"""
    assert_steps_like_tract(tmp_path, body, {"x": 2}, (2, 1, 3, 29, 1, 1, 70, 1), ["keys"])


@pytest.mark.parametrize("options", ["window = 5, scale = 0.3", "window = 1, scale = 1.0"])
def test_window_attention(options, tmp_path):
    body = f"y = tract_transformers_window_kv_sdpa(q, k, v, axis = 2, {options});"
    heads = {"q": 4, "k": 2, "v": 2}
    assert_steps_like_tract(tmp_path, body, heads, (1, 2, 1, 1, 1, 3, 7, 1), ["y.k", "y.v"])


@pytest.mark.parametrize("gain", [1.0, 256.0])
def test_quantised_attention(gain, tmp_path):
    body = f"""keys = mul(k, {gain});
    y = tract_transformers_quantized_kv_sdpa(q, keys, v, axis = 2, scale = {0.25 / gain});"""
    caches = ["y.k", "y.v", "y.low", "y.step"]
    assert_steps_like_tract(tmp_path, body, {"q": 4, "k": 2, "v": 2}, (3, 1, 1, 9, 1), caches)


@pytest.mark.parametrize(
    "options",
    ["chunk = 1", "chunk = -1, b = b, has_bias = 1", "chunk = 1, b = b, has_bias = 1, emit_y = 0"],
)
def test_gru(options, tmp_path):
    feeds = {"x": noise(2, 5, 3), "h": noise(2, 1, 4)}
    weights = {"w": noise(12, 3), "r": noise(12, 4), "b": noise(1, 24)}
    body = (
        f"(y, z) = tract_core_gru_seq(x = x, w = w, r = r, initial_h = h, hidden = 4, {options});"
    )
    path = write(tmp_path, body, feeds, weights, "y, z", TRACT)
    assert_gives(path, feeds, *run_tract(path, feeds.values()))


def test_pulsed_gru_keeps_its_state(tmp_path):
    x = noise(1, 12, 3)
    weights = {"w": noise(12, 3), "r": noise(12, 4), "h": noise(1, 1, 4)}
    body = "(y, z) = tract_core_gru_seq(x = x, w = w, r = r, initial_h = h, hidden = 4, chunk = 1);"
    (expected,) = run_tract(write(tmp_path, body, {"x": x}, weights, head=TRACT), [x])
    head = f"""{TRACT}
    fragment tract_core_properties() -> (properties: (string, tensor<scalar>)[]) {{
        properties = [("pulse.delay", [0]), ("pulse.input_axes", [1]), ("pulse.output_axes", [1])];
    }}"""
    stream = sprat.load(write(tmp_path, body, {"x": x[:, :4]}, weights, head=head)).stream()
    assert_same(streamed(stream, {"x": x}, 5)["y"], expected, 1e-5)


def test_clamped_swiglu(tmp_path):
    feeds = dict(zip(("gate", "up"), 2 * noise(2, 5, 9), strict=True))
    body = "y = tract_core_clamped_swiglu(gate, up, alpha = 1.702, limit = 1.5);"
    path = write(tmp_path, body, feeds, head=TRACT)
    assert_gives(path, feeds, *run_tract(path, feeds.values()))


@pytest.mark.parametrize(
    ("axes", "equation"), [([0, 1, 0, 1, 0, 1], "mk,kn->mn"), ([1, 0, 1, 0, 1, 0], "km,nk->nm")]
)
def test_quantised_matmul(axes, equation, tmp_path):
    """NumPy is the judge, since tract no longer loads this older form."""
    p, q = np.round(9 * noise(2, 5, 5))
    feeds = {"p": p, "q": q}
    body = f"""a = tract_core_cast(p, to = 'i8'); b = tract_core_cast(q, to = 'i8');
    y = tract_core_qmatmul(a, b, bias = 7, axes = {axes}, a0 = 2, a_scale = 0.5, b0 = -3,
        b_scale = 0.25, c0 = 5, c_scale = 0.37, output_type = 'i8');"""
    sums = np.einsum(equation, p - 2, q + 3).astype(float) + 7
    expected = np.clip(np.round(sums * 0.125 / 0.37) + 5, -128, 127).astype(np.int8)
    assert_gives(write(tmp_path, body, feeds, head=TRACT), feeds, expected)
