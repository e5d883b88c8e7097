"""Operators that work along an axis: reductions, scans, norms and sorting."""

from itertools import product

from bench.cases import Cases, Tensor, case, f16, f32, f64, i32, i64, weights

# A shape, and the axis to work along: long and short, innermost and not.
AXES = [
    ((256, 768), 1),
    ((256, 768), 0),
    ((65536, 3), 1),
    ((65536, 3), 0),
    ((16384, 10), 1),
    ((1, 3, 256, 256), 1),
    ((196608,), 0),
]
FEW_AXES = AXES[:3]


def _reductions() -> Cases:
    common = ["Sum", "Mean", "Max", "Prod", "L2", "LogSumExp"]
    choices = list(product(common, (f32,), AXES))
    choices += product(["Min", "L1", "SumSquare", "LogSum"], (f32,), FEW_AXES)
    choices += product(["Sum", "Mean", "Max", "SumSquare"], (f64,), AXES[:5])
    choices += product(["Sum", "Max", "Min"], (i32, i64, f16), FEW_AXES)
    choices += product(["Prod"], (i64,), FEW_AXES)
    for name, dtype, (shape, axis) in choices:
        data = {"Prod": 2 if dtype is i64 else "near-one", "LogSum": "positive"}.get(name, "dense")
        yield case(f"Reduce{name}", Tensor(shape, dtype, data), [axis], note=f"axis-{axis}")
    for shape in ((1, 512, 7, 7), (1, 3, 256, 256)):
        yield case("ReduceMean", Tensor(shape), [2, 3], note="planes")
        yield case("ReduceSum", Tensor(shape), [0, 2, 3], note="channels")
    yield case("ReduceMax", Tensor((256, 768), bool, "sparse"), [1])


def _along_axes() -> Cases:
    choices = list(product(["ArgMax", "Softmax", "LogSoftmax", "CumSum"], (f32,), AXES))
    choices += product(["ArgMax", "Softmax", "LogSoftmax", "CumSum"], (f64,), AXES[:5])
    choices += product(["ArgMin", "Hardmax", "LpNormalization"], (f32,), FEW_AXES)
    choices += product(["LpNormalization"], (f64,), FEW_AXES)
    choices += product(["ArgMax", "CumSum"], (i32, i64), FEW_AXES)
    choices += product(["Softmax"], (f16,), FEW_AXES)
    for name, dtype, (shape, axis) in choices:
        x, note = Tensor(shape, dtype), f"axis-{axis}"
        if name == "CumSum":
            yield case(name, x, i64(axis), note=note)
        else:
            yield case(name, x, axis=axis, note=note)
    for name in ("ArgMax", "Softmax"):
        yield case(name, Tensor((256, 768), data="one-hot"), axis=1)
    yield case("CumProd", Tensor((256, 768), data="near-one"), i64(1), opset=26)


def _top_k() -> Cases:
    sizes = [((16384, 8), 1), ((16384, 8), 2), ((16384, 8), 8), ((2048, 64), 6), ((256, 768), 1)]
    sizes += [((256, 768), 8), ((256, 768), 100), ((1, 50000), 50), ((1, 50000), 1000)]
    sizes += [((1, 20000), 20000), ((512, 100), 100)]
    for shape, k in sizes:
        yield case("TopK", Tensor(shape), [k], outputs=2, note=f"k-{k}")
    for dtype, (shape, k) in product((f64, i64), (sizes[1], sizes[5])):
        yield case("TopK", Tensor(shape, dtype), [k], outputs=2, note=f"k-{k}")
    yield case("TopK", Tensor((256, 768), data="sparse"), [32], outputs=2, note="k-32")
    yield case("TopK", Tensor((256, 768)), [4], axis=0, outputs=2, note="k-4,axis-0")
    for dtype, distinct in product((f32, i64), (100, 1000000)):
        yield case("Unique", Tensor((50000,), dtype, distinct), outputs=4, note=f"of-{distinct}")


def _norms() -> Cases:
    for dtype, (rows, width) in product((f32, f64, f16), ((256, 768), (65536, 3), (8192, 24))):
        x, gains = Tensor((rows, width), dtype), weights(width, dtype=dtype)
        yield case("LayerNormalization", x, gains, gains)
        yield case("RMSNormalization", x, gains, opset=23)
    yield case("SimplifiedLayerNormalization", Tensor((256, 768)), weights(768))
    for shape in ((1, 64, 56, 56), (1, 3, 256, 256), (1, 512, 7, 7), (8192, 24), (4, 64, 500)):
        for dtype in (f32, f64):
            gains = Tensor((shape[1],), dtype, "positive", constant=True)
            yield case("BatchNormalization", Tensor(shape, dtype), *[gains] * 4)
        if len(shape) > 2:
            yield case("InstanceNormalization", Tensor(shape), *[weights(shape[1])] * 2)
    for shape in ((1, 64, 56, 56), (1, 512, 7, 7)):
        yield case("GroupNormalization", Tensor(shape), *[weights(shape[1])] * 2, num_groups=32)
        yield case("LRN", Tensor(shape), size=5)
        yield case("MeanVarianceNormalization", Tensor(shape))
    for name in ("SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"):
        yield case(name, Tensor((256, 768)), Tensor((256,), i64, 768))


def cases() -> Cases:
    for family in (_reductions, _along_axes, _top_k, _norms):
        yield from family()
