"""Random windows and shapes, against the formulas of the standard."""

import numpy as np
import pytest

import sprat
from helpers import assert_same
from nnef_files import dat, graph, noise, tar

BORDERS = ["constant", "replicate", "reflect", "reflect-even"]
SEEDS = range(150)


def run(call, x, **weights):
    variables = "".join(
        f"{name} = variable<scalar>(label = '{name}', shape = {list(w.shape)});"
        for name, w in weights.items()
    )
    files = {f"{name}.dat": dat(w) for name, w in weights.items()}
    content = tar(files | {"graph.nnef": graph(f"{variables} y = {call};", {"x": x})})
    plain, rewritten = (sprat.load(content, plain=p, threads=1).run(x)["y"] for p in (True, False))
    assert_same(plain, rewritten, 1e-5)
    return rewritten


def extended(x, axis, places, border):
    """x at any places along an axis. What 'ignore' leaves out is NaN."""
    margin = 40
    pads = [(margin, margin) if a == axis else (0, 0) for a in range(x.ndim)]
    mode = {"replicate": "edge", "reflect": "reflect", "reflect-even": "symmetric"}.get(border)
    fill = np.nan if border == "ignore" else 0
    wide = np.pad(x, pads, mode) if mode else np.pad(x, pads, constant_values=fill)
    return np.take(wide, places + margin, axis)


class Window:
    """Along the last two axes, of the larger tensor's `extents`."""

    def __init__(self, rng):
        self.extents = rng.integers(7, 11, 2)
        self.size, self.stride, self.dilation = (rng.integers(1, top, 2) for top in (4, 4, 3))
        reach = (self.size - 1) * self.dilation + 1
        if rng.random() < 0.3:
            self.pads, self.reduced = [], -(-self.extents // self.stride)
            self.before = (
                np.maximum((self.reduced - 1) * self.stride + reach - self.extents, 0) // 2
            )
        else:
            self.before, after = rng.integers(-1, self.size, (2, 2))
            self.pads = list(zip(self.before.tolist(), after.tolist(), strict=True))
            self.reduced = (self.before + self.extents + after - reach) // self.stride + 1

    def text(self, leading):
        steps = [[1] * leading + v.tolist() for v in (self.size, self.stride, self.dilation)]
        pads = self.pads and [(0, 0)] * leading + self.pads
        size = f"size = {steps[0]}, " if leading else ""
        return f"{size}padding = {pads}, stride = {steps[1]}, dilation = {steps[2]}"

    def taps(self, x, border, reverse=False):
        """[batch, channels, rows, taps of a row, columns, taps of a column]"""
        for i in (1, 0):
            taps = np.arange(self.size[i]) * self.dilation[i] - self.before[i]
            if reverse:
                places, rest = np.divmod(np.arange(self.extents[i])[:, None] - taps, self.stride[i])
            else:
                places = np.arange(self.reduced[i])[:, None] * self.stride[i] + taps
                rest = 0 * places
            x = extended(x, i + 2, places, border)
            x = x * (rest == 0).reshape(*rest.shape, *[1] * (x.ndim - i - 4))
        return x


def test_convolutions():
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        window, border = Window(rng), rng.choice(BORDERS)
        groups = int(rng.choice([0, 1, 2]))
        count = groups or 4
        x, w = noise(2, 4, *window.extents), noise(8, 4 // count, *window.size)
        options = f"border = '{border}', groups = {groups}, {window.text(0)}"
        grouped = np.float64(w).reshape(count, -1, *w.shape[1:])

        taps = window.taps(x, border)
        y = np.einsum("bgchiwj,gocij->bgohw", np.stack(np.split(taps, count, 1), 1), grouped)
        y = np.float32(y.reshape(2, 8, *window.reduced))
        assert_same(run(f"conv(x, w, {options})", x, w=w), y, 1e-5)

        taps = window.taps(y, border, reverse=True)
        z = np.einsum("bgohiwj,gocij->bgchw", np.stack(np.split(taps, count, 1), 1), grouped)
        call = f"deconv(x, w, {options}, output_shape = {list(x.shape)})"
        assert_same(run(call, y, w=w), np.float32(z.reshape(x.shape)), 1e-4)


def test_pools():
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        window, border = Window(rng), rng.choice([*BORDERS, "ignore", "ignore"])
        x = noise(1, 2, *window.extents) - 1
        options = f"border = '{border}', {window.text(2)}"
        taps = window.taps(x, border).swapaxes(3, 4).reshape(1, 2, *window.reduced, -1)
        reductions = {"max_pool": np.nanmax, "avg_pool": np.nanmean, "box": np.nansum}
        for name, reduce in (reductions | {"argmax_pool": np.nanargmax}).items():
            assert_same(run(f"{name}(x, {options})", x), reduce(taps, -1), 1e-5)
        y = np.nanmax(taps, -1)
        assert_same(run(f"sample(x, argmax_pool(x, {options}), {options})", x), y)
        z = np.nansum(window.taps(y, border, reverse=True), (3, 5))
        assert_same(run(f"debox(x, {options}, output_shape = {list(x.shape)})", y), z, 1e-5)


@pytest.mark.parametrize("border", BORDERS)
def test_padding_and_cropping(border):
    x = noise(5)
    for before in range(-6, 5):
        for after in range(max(-6, -4 - before), 5):
            y = run(f"pad(x, padding = [({before}, {after})], border = '{border}')", x)
            assert_same(y, extended(x, 0, np.arange(-before, 5 + after), border))


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("method", ["symmetric", "asymmetric", "aligned"])
def test_upsampling(method, border):
    for size, factor in np.ndindex(4, 7):
        x, factor = noise(1, 2, size + 2), factor + 1
        i = np.arange(x.shape[2] * factor)
        places = {
            "symmetric": (i - (factor - 1) / 2) / factor,
            "asymmetric": i / factor,
            "aligned": np.linspace(0, size + 1, len(i)),
        }[method]
        low, high = (extended(x, 2, np.floor(places).astype(int) + k, border) for k in (0, 1))
        options = f"method = '{method}', border = '{border}'"
        call = f"multilinear_upsample(x, factor = [{factor}], {options})"
        assert_same(run(call, x), np.float32(low + (high - low) * (places % 1)), 1e-5)
        assert_same(run(f"nearest_upsample(x, factor = [{factor}])", x), x.repeat(factor, 2))


@pytest.mark.parametrize(
    ("call", "reference"),
    [
        ("squeeze(x, axes = [])", lambda x: x),
        ("unsqueeze(x, axes = [])", lambda x: x),
        ("unsqueeze(x, axes = [3, 0])", lambda x: x[None, :, :, None]),
        ("transpose(x, axes = [])", lambda x: x),
        ("sum_reduce(x, axes = [])", lambda x: x),
        ("softmax(x, axes = [])", np.ones_like),
        ("argmax_reduce(x, axes = [])", lambda x: np.zeros(x.shape, int)),
        ("argmin_reduce(x, axes = [2, 0])", lambda x: x.argmin().reshape(1, 1, 1)),
        ("slice(x, axes = [], begin = [], end = [])", lambda x: x),
        ("slice(x, axes = [2], begin = [9], end = [-9], stride = [-3])", lambda x: x[..., ::-3]),
        (
            "slice(x, axes = [0, 2], begin = [0, 0], end = [0, 4], stride = [1, 2])",
            lambda x: x[:0, :, ::2],
        ),
        ("reshape(x, shape = [], axis_start = 1, axis_count = 1)", lambda x: x[:, 0]),
        ("reshape(x, shape = [1], axis_start = 3)", lambda x: x[..., None]),
        ("reshape(x, shape = [0, 2, -1], axis_start = 1)", lambda x: x.reshape(3, 1, 2, 2)),
        ("gather(x, 2, axis = 2)", lambda x: x[..., 2]),
        ("stack([x, x], axis = 3)", lambda x: np.stack([x, x], 3)),
        ("concat([x], axis = 0)", lambda x: x),
        ("matmul(x, transpose(x, axes = [1, 2, 0]))", lambda x: x @ x.transpose(1, 2, 0)),
        (
            "x * slice(reshape(x, shape = [-1]), axes = [0], begin = [0], end = [3])",
            lambda x: x * x[0, 0, :3, None, None],
        ),
        ("cast<logical>(relu(x))", lambda x: x > 0),
    ],
)
def test_corners_of_shapes(call, reference):
    x = noise(3, 1, 4)
    assert_same(run(call, x), reference(x), 1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("deconv(x, w, stride = [2], output_shape = [1, 2, 9])", "reduces to the input's"),
        ("deconv(x, w, padding = [(0, 0)], output_shape = [1, 2, 3])", "reduces to the input's"),
        ("deconv(x, w, output_shape = [1, 3, 1])", "reduces to the input's"),
        ("debox(x, size = [1, 1, 1], output_shape = [1, 4, 3])", "reduces to the input's"),
        ("sample(x, 2, size = [1, 2, 1])", "outside the window"),
        ("desample(x, cast<integer>(x) - 9, size = [1, 2, 1])", "outside the window"),
        ("deconv(x, w, constant(shape = [2, 2], value = [1.0]), groups = 2)", "'bias' must be"),
    ],
)
def test_invalid_arguments(call, message):
    with pytest.raises(sprat.Error, match=message):
        run(call, noise(1, 4, 1), w=noise(4, 2, 1))
