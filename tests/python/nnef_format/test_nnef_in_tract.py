"""A file that we save without `sprat_core` loads in tract, and gives the same results there."""

import math
import re

import numpy as np
import onnx
import pytest

import sprat
from helpers import assert_same, make_model, node
from nnef_files import noise, run_tract, streamed
from onnx_cases import DATA, read_data_sets
from random_graphs import RandomGraph

END = 2**63 - 1


def agrees_with_tract(source, all_feeds, folder):
    """False if the file needs sprat_core."""
    model = sprat.load(source.SerializeToString(), threads=1)
    model.save(folder)
    saved = sprat.load(folder, threads=1)
    for_tract = "sprat_core" not in (folder / "graph.nnef").read_text()
    for feeds in all_feeds:
        expected = list(model.run(feeds).values())
        assert_same(list(saved.run(feeds).values()), expected, 1e-5)
        if for_tract:
            assert_same(run_tract(folder, [feeds[p.name] for p in model.inputs]), expected, 1e-4)
    return for_tract


class SizedGraph(RandomGraph):
    """Its inputs share one shape, with a free batch or no free size, and it has more moves."""

    def __init__(self, seed):
        super().__init__(seed)
        shape = list(self.shapes["a"])
        for axis in self.random.sample(range(len(shape)), seed % 3):
            shape[axis] = f"d{axis}"
        self.inputs = dict.fromkeys("ab", (np.float32, shape))

    def size(self, x, axis):
        return self.emit("Gather", [self.emit("Shape", [x]), self.constant([axis])])

    def branch(self, x, shape):
        """In the place of If, which always needs sprat_core."""
        self.emit("Where", [self.emit("Less", [x, self.emit("Tanh", [x])]), x, x], shape)

    def unary(self, x, shape):
        moves = [super().unary, self.flatten, self.crop, self.tile, self.scale, self.stretch]
        self.random.choice([*moves, self.squeeze, self.count, self.stride])(x, shape)

    def flatten(self, x, shape):
        axis = self.random.randint(1, len(shape))
        self.emit("Flatten", [x], (math.prod(shape[:axis]), math.prod(shape[axis:])), axis=axis)

    def crop(self, x, shape):
        axis = self.random.randrange(len(shape))
        n, step = shape[axis], self.random.choice([1, 1, 2, 3])
        begin, end = self.random.randint(-n - 2, n), self.random.randint(-n, n + 2)
        begin, end = (begin, end) if range(n)[begin:end] else (-1, END)
        result = (*shape[:axis], len(range(n)[begin:end:step]), *shape[axis + 1 :])
        self.emit("Slice", [x, *(self.constant([k]) for k in (begin, end, axis, step))], result)

    def tile(self, x, shape):
        repeats = self.numbers.integers(1, 3, len(shape))
        self.emit("Tile", [x, self.constant(repeats)], repeats * shape)

    def scale(self, x, shape):
        size = self.emit("Add", [self.constant([1]), self.size(x, len(shape) - 1)])
        self.emit("Div", [x, self.emit("Cast", [size], to=1)], shape)

    def stretch(self, x, shape):
        row = self.emit("ReduceMax", [x, self.constant([0])])
        self.emit("Expand", [row, self.emit("Shape", [x])], shape)

    def squeeze(self, x, shape):
        if 1 in shape[1:]:
            axis = shape.index(1, 1)
            self.emit("Squeeze", [x, self.constant([axis])], shape[:axis] + shape[axis + 1 :])
        else:
            self.emit("Neg", [x], shape)

    def count(self, x, shape):
        size = self.emit("Squeeze", [self.size(x, len(shape) - 1)])
        numbers = self.emit("Range", [self.constant(0), size, self.constant(1)])
        self.emit("Add", [x, self.emit("Cast", [numbers], to=1)], shape)

    def stride(self, x, shape):
        if len(shape) != 3:
            self.emit("Abs", [x], shape)
            return
        inputs = [x, self.weights(4, shape[1], 3)]
        self.emit("Conv", inputs, (shape[0], 4, (shape[2] + 1) // 2), pads=[1, 1], strides=[2])


@pytest.mark.parametrize("kind", [RandomGraph, SizedGraph])
@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_graphs(kind, first, tmp_path):
    loaded = 0
    for seed in range(first, first + 50):
        graph = kind(seed)
        source = graph.model(1 + seed % 12)
        loaded += agrees_with_tract(source, [graph.feeds], tmp_path / str(seed))
    assert loaded >= 12, "sprat_core must not be the answer to everything"


OPERATOR_TESTS = re.compile(
    r"test_(averagepool_2d_pads|basic_conv_with_padding|concat_3d_axis_1|convtranspose_pad"
    r"|depthtospace_example|einsum_batch_diagonal|expand_dim_changed|flatten_axis2|lrn|matmul_bcast"
    r"|flexattention(_causal_mask)?|maxpool_2d_pads|nllloss_NC(d1)?|reshape_(negative|zero)_dim"
    r"|resize_(down|up)sample_scales_linear|shape(_end_1)?|size|slice_(neg|end_out_of_bounds)"
    r"|squeeze|tile|top_k|triu_neg)"
)


@pytest.mark.parametrize("free_axes", [1, 9])
@pytest.mark.parametrize("given_inputs", [1, 9])
@pytest.mark.parametrize(
    "folder",
    [path for path in sorted((DATA / "node").iterdir()) if OPERATOR_TESTS.fullmatch(path.name)],
    ids=lambda path: path.name,
)
def test_onnx_operators_on_free_axes(folder, given_inputs, free_axes, tmp_path):
    source, (feeds, _) = onnx.load(folder / "model.onnx"), next(read_data_sets(folder))
    for fixed in source.graph.input[given_inputs:]:
        constant = onnx.numpy_helper.from_array(feeds.pop(fixed.name), fixed.name)
        source.graph.initializer.append(constant)
    del source.graph.input[given_inputs:]
    for given in source.graph.input:
        for size in given.type.tensor_type.shape.dim[:free_axes]:
            size.dim_param = f"n{size.dim_value}"
    agrees_with_tract(source, [feeds], tmp_path)


def on_free_axes(nodes, **constants):
    return make_model(nodes, {"x": (np.float32, ["B", "T", 4])}, constants=constants)


SIGNALS = [{"x": noise(*shape, 4)} for shape in [(2, 9), (1, 4), (3, 2)]]


@pytest.mark.parametrize(
    "flatten",
    [
        [node("Flatten", "t", axis=2)],
        [node("Flatten", "t", axis=1)],
        [
            node("Shape", "t", "sizes", end=1),
            node("Concat", "sizes rest", "shape", axis=0),
            node("Reshape", "t shape"),
        ],
        [
            node("Shape", "t", "sizes", start=2),
            node("Concat", "rest sizes", "shape", axis=0),
            node("Reshape", "t shape", allowzero=1),
        ],
    ],
)
def test_a_transpose_and_a_flatten_need_no_sprat_core(flatten, tmp_path):
    source = on_free_axes([node("Transpose", "x", "t", perm=[0, 2, 1]), *flatten], rest=[-1])
    assert agrees_with_tract(source, SIGNALS, tmp_path)


@pytest.mark.parametrize(
    ("begin", "end", "step"),
    [(-1, END, 1), (-3, END, 1), (0, -1, 1), (1, -1, 2), (-5, -1, 3), (0, 5, 1), (1, 1000, 1)],
)
def test_nor_does_a_slice_of_a_free_axis(begin, end, step, tmp_path):
    nodes = [node("Softmax", "x", "s", axis=1), node("Slice", "s begin end axis step")]
    source = on_free_axes(nodes, begin=[begin], end=[end], axis=[1], step=[step])
    assert agrees_with_tract(source, SIGNALS, tmp_path)


def test_a_saved_slice_from_the_end_still_streams(tmp_path):
    source = on_free_axes(node("Slice", "x begin end axis"), begin=[1], end=[-2], axis=[1])
    sprat.load(source.SerializeToString()).save(tmp_path)
    x = noise(1, 11, 4)
    assert_same(streamed(sprat.load(tmp_path).stream("T"), {"x": x}, 3)["y"], x[:, 1:-2])


def test_a_product_of_an_expanded_tensor(tmp_path):
    nodes = [node("Expand", "x shape", "wide"), node("MatMul", "wide w")]
    x = noise(2, 5, 1)
    source = make_model(nodes, {"x": x}, constants={"shape": [2, 5, 3], "w": noise(3, 19)})
    assert agrees_with_tract(source, [{"x": x}], tmp_path)
