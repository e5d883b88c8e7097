"""Both ways with the peers: tract, torch-to-nnef and Khronos' parser."""

import re

import nnef
import numpy as np
import onnx
import pytest
import tract

import sprat
from bench import zoo
from helpers import assert_same, make_model, node, port
from nnef_files import noise, run_tract, streamed, tract_nnef
from onnx_cases import DATA, read_data_sets

# One or two of each family of ONNX's tests. Every input but the first becomes a constant.
FAMILIES = re.compile(
    r"test_(add_bcast|and_bcast4v2d|argm(ax|in)_(no_keepdims|negative_axis_keepdims)_random.*"
    r"|averagepool_2d_(pads.*|same_lower|dilations)|basic_conv_with_padding|batchnorm_epsilon|clip"
    r"|clip_default_m..|concat_3d_axis_negative_2|constant_pad|conv_with_autopad_same"
    r"|convtranspose_(pads|group_2|dilations|pad)|cumsum_1d_reverse_exclusive|depthtospace_example"
    r"|edge_pad|elu|erf|expand_dim_changed|gather_negative_indices|gather_elements_1|gathernd_.*"
    r"|gelu_(default|tanh)_2|gemm_all_attributes|globalaveragepool|gridsample_bilinear|hardsigmoid"
    r"|hardswish|isinf_negative|layer_normalization_3d_axis1_epsilon|leakyrelu|logsoftmax_axis_1|lrn"
    r"|matmul_4d|maxpool_2d_(ceil|pads|same_upper)|prelu_broadcast|reciprocal|reflect_pad|round|selu"
    r"|reduce_(max_bool_inputs|(mean|prod|sum)_do_not_keepdims_random)|reshape_negative_dim"
    r"|resize_upsample_scales_linear(_align_corners)?|rms_normalization_3d_axis2_epsilon"
    r"|scatter_elements_with_axis|scatternd_add|slice_neg|softmax_axis_0|split_variable_parts_2d_opset18"
    r"|tile|top_k_smallest|transpose_all_permutations_3|triu_neg|where_example|xor_bcast3v1d)"
)
FOLDERS = [path for path in sorted((DATA / "node").iterdir()) if FAMILIES.fullmatch(path.name)]
# tract cannot write the first two, and writes the third without its ceil_mode.
NOT_IN_TRACTS_NNEF = (
    "test_averagepool_2d_same_lower",
    "test_gelu_default_2",
    "test_maxpool_2d_ceil",
)


def with_one_input(folder):
    feeds, expected = next(read_data_sets(folder))
    model = onnx.load(folder / "model.onnx")
    for fixed in model.graph.input[1:]:
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(feeds.pop(fixed.name), fixed.name)
        )
    del model.graph.input[1:]
    return model, list(feeds.values()), list(expected.values())


def read_by_tract(model, folder):
    onnx.save(model, folder / "source.onnx")
    return tract.onnx().load(folder / "source.onnx").into_model()


def written_by_tract(model, folder):
    tract_nnef().write_model_to_tar_gz(model, folder / "tract.nnef.tgz")
    return sprat.load(folder / "tract.nnef.tgz")


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: path.name)
def test_tract_and_khronos_read_ours(folder, tmp_path):
    model, feeds, expected = with_one_input(folder)
    sprat.load(model.SerializeToString()).save(tmp_path)
    assert_same(run_tract(tmp_path, feeds), expected, 1e-4)
    if "tract_" not in (tmp_path / "graph.nnef").read_text():
        assert len(nnef.load_graph(str(tmp_path)).outputs) == len(expected)


@pytest.mark.parametrize(
    "folder", [f for f in FOLDERS if f.name not in NOT_IN_TRACTS_NNEF], ids=lambda path: path.name
)
def test_we_read_tracts(folder, tmp_path):
    model, feeds, expected = with_one_input(folder)
    results = written_by_tract(read_by_tract(model, tmp_path), tmp_path).run(*feeds)
    assert_same(list(results.values()), expected, 1e-4)


@pytest.mark.parametrize(("begin", "step"), [(0, 2), (1, 1), (1, 3)])
def test_tract_slices_to_the_end_of_a_symbolic_axis(begin, step, tmp_path):
    lists = {"begin": [1, begin], "end": [2, 2**63 - 1], "axes": [0, 1], "steps": [1, step]}
    slicing = node("Slice", "x begin end axes steps")
    model = make_model(slicing, {"x": (np.float32, [3, "S"])}, constants=lists)
    sprat.load(model.SerializeToString()).save(tmp_path)
    x = noise(3, 8)
    expected = x[1:2, begin::step]
    assert_same([sprat.load(tmp_path).run(x)["y"], *run_tract(tmp_path, [x])], [expected] * 2)
    assert_same(streamed(sprat.load(tmp_path).stream("S", 6), {"x": x}, 3)["y"], expected)


def test_khronos_runs_a_standard_network(tmp_path):
    nodes = [
        node("Conv", "x w b", "c", pads=[1, 1, 1, 1], strides=[2, 1]),
        node("Relu", "c", "r"),
        node("MaxPool", "r", "p", kernel_shape=[2, 2], strides=[2, 2]),
        node("Flatten", "p", "f"),
        node("Gemm", "f m b", "g"),
        node("Softmax", "g"),
    ]
    x, weights = noise(2, 3, 8, 4), {"w": noise(5, 3, 3, 3), "b": noise(5), "m": noise(20, 5) / 9}
    model = sprat.load(make_model(nodes, {"x": x}, constants=weights).SerializeToString())
    model.save(tmp_path)
    assert "extension" not in (tmp_path / "graph.nnef").read_text()
    with nnef.Session(str(tmp_path), lowered=[]) as session:
        assert_same(list(session(x)), [model.run(x)["y"]])


@pytest.mark.parametrize(
    "name",
    [
        "minilm",
        *(
            pytest.param(n, marks=pytest.mark.models)
            for n in ("mobilenetv3", "unet", "cross-encoder")
        ),
    ],
)
def test_tract_runs_a_real_model_that_we_saved(name, tmp_path):
    try:
        model, feeds = sprat.load(zoo.model(name)), next(iter(zoo.cases(name).values()))
    except zoo.Unavailable as error:
        pytest.skip(str(error))
    model.save(tmp_path / "model.nnef.tar")
    results = run_tract(tmp_path / "model.nnef.tar", [feeds[p.name] for p in model.inputs])
    (tmp_path / "model.nnef.tar").unlink()
    assert_same(results, list(model.run(feeds).values()), 1e-4)


# ---- Pulsed models ----

WEIGHTS = {
    "w": noise(2, 2, 3),
    "b": noise(2),
    "pads": np.int64([0, 0, 2, 0, 0, 3]),
    "two": np.int64(2),
}
WEIGHTS |= {"into": noise(1, 8, 2), "within": noise(1, 8, 2)}
SIGNAL = {"x": noise(1, 2, 40)}


def signal_model(*nodes):
    used = {name: WEIGHTS[name] for n in nodes for name in n.input if name in WEIGHTS}
    return make_model(list(nodes), {"x": (np.float32, [1, 2, "S"])}, constants=used, opset=17)


def test_tract_streams_our_pulsed_model(tmp_path):
    source = signal_model(
        node("Conv", "x w b", "a"),
        node("Tanh", "a", "t"),
        node("Conv", "t w b", pads=[4, 0], dilations=[2]),
    )
    model = sprat.load(source.SerializeToString())
    model.stream("S", 4).save(tmp_path / "pulsed.nnef.tgz")
    loaded = tract_nnef().load(tmp_path / "pulsed.nnef.tgz")
    (delay,) = loaded.property("pulse.delay").to_numpy()
    state = loaded.into_runnable().spawn_state()
    steps = [state.run([chunk.copy()])[0].to_numpy() for chunk in np.split(SIGNAL["x"], 10, 2)]
    assert_same(np.concatenate(steps, 2)[..., delay:], model.run(SIGNAL)["y"])


@pytest.mark.parametrize(
    "nodes",
    [
        [node("Conv", "x w b", "a", pads=[1, 1]), node("Conv", "a w b", pads=[2, 1], strides=[2])],
        [
            node("Conv", "x w", "a", pads=[1, 1]),
            node("Add", "a x", "s"),
            node("MaxPool", "s", kernel_shape=[3]),
        ],
        [node("Conv", "x w b", "a"), node("Pad", "a pads", mode="edge")],
        [node("Conv", "x w b", "a", pads=[0, 2]), node("CumSum", "a two")],
        [
            node("Conv", "x w b", "a", pads=[1, 1]),
            node("Transpose", "a", "t", perm=[2, 0, 1]),
            node("LSTM", "t into within", hidden_size=2),
        ],
    ],
    ids=lambda nodes: nodes[-1].op_type,
)
@pytest.mark.parametrize("length", [37, 40])
def test_we_stream_tracts_pulsed_model_to_its_end(nodes, length, tmp_path):
    source, feeds = signal_model(*nodes), {"x": SIGNAL["x"][..., :length]}
    pulsed = read_by_tract(source, tmp_path)
    pulsed.transform(tract.Pulse(4, symbol="S"))
    results = streamed(written_by_tract(pulsed, tmp_path).stream(), feeds, 3)
    assert_same(*results.values(), sprat.load(source.SerializeToString()).run(feeds)["y"])


# ---- Classical models ----


def test_tracts_trees(cases, tmp_path):
    folder = cases / "tract/onnx/xgboost_classifier_tree"
    arrays, source = np.load(folder / "io.npz"), onnx.load(folder / "model.onnx")
    name = source.graph.input[0].name
    source.graph.input[0].CopyFrom(port(name, arrays[name]))
    results = written_by_tract(read_by_tract(source, tmp_path), tmp_path).run(arrays[name])
    assert_same(list(results.values())[-1], arrays["probabilities"])


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (np.int64([7, 5, 6]), np.array(["b", "a", "?"], object)),
        (np.array(["b", "c"], object), np.int64([7, -1])),
    ],
)
def test_tracts_lookups(x, expected, tmp_path):
    fallback = {"default_int64": -1} if x.dtype == object else {"default_string": "?"}
    mapper = node(
        "CategoryMapper",
        "x",
        domain="ai.onnx.ml",
        cats_int64s=[5, 7],
        cats_strings=["a", "b"],
        **fallback,
    )
    model = written_by_tract(read_by_tract(make_model(mapper, {"x": x}), tmp_path), tmp_path)
    assert_same(*model.run(x).values(), expected)


# ---- torch-to-nnef ----


def torch_networks(nn):
    return {
        "vision": (
            nn.Sequential(
                nn.Conv2d(4, 8, 3, padding=1),
                nn.BatchNorm2d(8),
                nn.Hardswish(),
                nn.MaxPool2d(3, 2, 1),
                nn.ConvTranspose2d(8, 4, 3, 2, groups=2),
                nn.GroupNorm(2, 4),
                nn.PReLU(4),
                nn.Upsample(scale_factor=2),
                nn.AvgPool2d(2),
                nn.AdaptiveAvgPool2d(1),
                nn.Flatten(),
                nn.Linear(4, 3),
                nn.LogSoftmax(1),
            ),
            (2, 4, 9, 9),
        ),
        "transformer": (nn.TransformerEncoderLayer(8, 2, 16, activation="gelu"), (5, 2, 8)),
        "lstm": (nn.LSTM(3, 4, 2, bidirectional=True), (6, 1, 3)),
        "glu": (nn.Sequential(nn.Linear(3, 8), nn.GLU(), nn.GLU(0)), (6, 3)),
        "gru": (nn.GRU(3, 4), (6, 2, 3)),
    }


@pytest.mark.models
@pytest.mark.parametrize("name", ["vision", "transformer", "lstm", "gru", "glu"])
def test_we_read_torch_to_nnefs(name, tmp_path, monkeypatch):
    import torch
    import torch_to_nnef

    # The exporter uses this name, which PyTorch no longer makes public.
    monkeypatch.setattr(torch.jit, "trace", torch.jit._trace.trace, raising=False)
    torch.manual_seed(0)
    network, shape = torch_networks(torch.nn)[name]
    x = torch.from_numpy(noise(*shape))
    expected = torch.utils._pytree.tree_leaves(network.eval()(x))
    # Without a command to ask for its version, the exporter would download tract's.
    version, stand_in = torch_to_nnef.TractNNEF.latest_version(), tmp_path / "tract"
    stand_in.write_text(f"#!/bin/sh\necho tract {version.to_str()}\n")
    stand_in.chmod(0o700)
    target = torch_to_nnef.TractNNEF(version, check_io=False, specific_tract_binary_path=stand_in)
    torch_to_nnef.export_model_to_nnef(network, x, tmp_path / "model.nnef.tgz", target)
    results = sprat.load(tmp_path / "model.nnef.tgz").run(x.numpy())
    assert_same(list(results.values()), [y.detach().numpy() for y in expected], 1e-4)
