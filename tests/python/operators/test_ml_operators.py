"""The operators of ai.onnx.ml other than trees."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import sprat
from helpers import check, make_model, node, run_onnxruntime, run_sprat
from ml_helpers import ml_model

TYPES = [np.float32, np.float64, np.int32, np.int64]
TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"]
ROWS = np.array([[1, -2, 3], [0, 0, 0], [4, 1, -1], [2, 2, 5]])


def floats(count, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, count).tolist()


def strings(*items):
    return np.array(items, object)


def check_any_type(op, dtype, outputs="y", **attributes):
    """ONNX Runtime lacks some of the types, so it runs the same numbers as float32."""
    x = ROWS.astype(np.float32)
    expected = run_onnxruntime(ml_model(op, x, outputs, **attributes), {"x": x})
    x = x.astype(dtype)
    check(ml_model(op, x, outputs, **attributes), {"x": x}, expected)


@pytest.mark.parametrize("dtype", TYPES)
def test_features(dtype):
    check_any_type("Scaler", dtype, offset=floats(3), scale=floats(3, 1))
    check_any_type("Scaler", dtype, offset=[1.0], scale=[0.5])
    check_any_type("OneHotEncoder", dtype, cats_int64s=[3, -2, 0])
    check_any_type("FeatureVectorizer", dtype, inputdimensions=[5])
    check_any_type("FeatureVectorizer", dtype, inputdimensions=[2])
    for norm in ("MAX", "L1", "L2"):
        check_any_type("Normalizer", dtype, norm=norm)
    x = ROWS.astype(dtype)
    check(ml_model("Binarizer", x, threshold=-1.5), {"x": x}, [(x > -1.5).astype(dtype)])
    fill = (
        {"imputed_value_floats": [7.0, 8, 9], "replaced_value_float": 2.0}
        if x.dtype.kind == "f"
        else {"imputed_value_int64s": [7, 8, 9], "replaced_value_int64": 2}
    )
    check(ml_model("Imputer", x, **fill), {"x": x}, [np.where(x == 2, [7, 8, 9], x).astype(dtype)])


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_linear_models(dtype, transform):
    weights = {"coefficients": floats(9), "intercepts": floats(3, 1), "post_transform": transform}
    check_any_type("LinearRegressor", dtype, targets=3, **weights)
    check_any_type("LinearClassifier", dtype, "label y", classlabels_ints=[4, 2, 9], **weights)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
def test_two_classes_with_one_row_of_coefficients(transform):
    x = ROWS.astype(np.float32)
    model = ml_model(
        "LinearClassifier",
        x,
        "label y",
        classlabels_strings=["no", "yes"],
        coefficients=[-1.0, 0, 1],
        intercepts=[-0.5],
        post_transform=transform,
    )
    scores = (x[:, 2:] - x[:, :1] - 0.5) * np.array([-1, 1], np.float32)
    scores = 1 / (1 + np.exp(-scores)) if transform == "LOGISTIC" else scores
    check(model, {"x": x}, [strings("yes", "no", "no", "yes"), scores])


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
def test_support_vector_machines(dtype, kernel):
    shared = {"kernel_type": kernel, "kernel_params": [0.1, 0.5, 3], "support_vectors": floats(15)}
    for one_class in (0, 1):
        weights = {"n_supports": 5, "coefficients": floats(5, 1), "rho": [0.3]}
        check_any_type("SVMRegressor", dtype, one_class=one_class, **weights, **shared)
    shared |= {"classlabels_ints": [7, 8, 9], "vectors_per_class": [2, 1, 2]}
    shared |= {"coefficients": floats(10, 2), "rho": floats(3, 3)}
    check_any_type("SVMClassifier", dtype, "label y", post_transform="LOGISTIC", **shared)
    check_any_type("SVMClassifier", dtype, "label y", prob_a=floats(3), prob_b=floats(3), **shared)


def test_support_vector_machines_without_vectors():
    shared = {"rho": [0.5], "kernel_params": [0.0, 0, 0]}
    check_any_type("SVMRegressor", np.float32, coefficients=floats(3), **shared)
    weights = {"coefficients": floats(9)} | shared
    check_any_type("SVMClassifier", np.float32, "label y", classlabels_ints=[0, 1, 2], **weights)


@pytest.mark.parametrize("count", [1, 100, 20_000])
def test_string_keys_of_every_length(count):
    random = np.random.default_rng(count)
    words = ["".join(random.choice(list("aé"), random.integers(0, 24))) for _ in range(2 * count)]
    first = {word: i for i, word in reversed(list(enumerate(words[:count])))}
    last = {word: i for i, word in enumerate(words[:count])}
    x = strings(*words).reshape(-1, 2)
    for version, table in ((2, first), (4, last)):
        pairs = {"keys_strings": words[:count], "values_int64s": list(range(count))}
        expected = np.array([table.get(word, -7) for word in words]).reshape(-1, 2)
        model = ml_model("LabelEncoder", x, version=version, default_int64=-7, **pairs)
        check(model, {"x": x}, [expected])


def test_float_keys():
    x = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, 1.5], np.float32)
    pairs = {"keys_floats": [-0.0, np.nan, np.inf], "values_strings": ["zero", "nan", "inf"]}
    expected = strings("zero", "zero", "nan", "nan", "inf", "_Unused")
    check(ml_model("LabelEncoder", x, version=2, **pairs), {"x": x}, [expected])


def test_lookups_in_both_directions():
    words, numbers = strings("b", "", "a"), np.array([1, -1, 2, 0, 1 << 40])
    for x in (words, numbers):
        pairs = {"cats_strings": ["a", "b"], "cats_int64s": [2, 1]}
        check(ml_model("CategoryMapper", x, default_string="?", **pairs), {"x": x}, run_onnxruntime)
    classes = {"classes_strings": ["a", "b"], "default_string": "?", "default_int64": 9}
    check(ml_model("LabelEncoder", words, **classes), {"x": words}, [np.array([1, 9, 0])])
    expected = strings("b", "?", "?", "a", "?")
    check(ml_model("LabelEncoder", numbers, **classes), {"x": numbers}, [expected])


def test_a_lookup_in_another_layout():
    x = np.arange(24).reshape(2, 3, 4)
    pairs = {"keys_int64s": list(range(24)), "values_floats": [k / 2 for k in range(24)]}
    nodes = [
        node("Transpose", "x", "t", perm=[2, 0, 1]),
        node("LabelEncoder", "t", "y", "ai.onnx.ml", **pairs),
    ]
    model = make_model(nodes, {"x": x})
    model.opset_import[1].version = 2
    check(model, {"x": x}, [x.transpose(2, 0, 1).astype(np.float32) / 2])


def test_an_unknown_category():
    x = strings("a", "c")
    model = ml_model("OneHotEncoder", x, cats_strings=["a", "b"], zeros=0)
    with pytest.raises(sprat.Error, match="element 1, 'c', is not a known category"):
        run_sprat(model, {"x": x})
    x = np.array([np.nan, 0], np.float32)
    check(ml_model("OneHotEncoder", x, cats_int64s=[0]), {"x": x}, [np.float32([[0], [1]])])


def map_of(key, item):
    return helper.make_map_type_proto(key, helper.make_tensor_type_proto(item, []))


def test_maps_as_inputs():
    def run(op, like, x, **attributes):
        return run_sprat(ml_model(op, like, **attributes), {"x": x})[0].tolist()

    by_name = map_of(TensorProto.STRING, TensorProto.FLOAT)
    words = {"string_vocabulary": ["a", "b", "c"]}
    assert run("DictVectorizer", by_name, {"c": 2, "z": 5, "a": 4}, **words) == [[4, 0, 2]]
    assert run("DictVectorizer", by_name, {}, **words) == [[0, 0, 0]]
    names = map_of(TensorProto.INT64, TensorProto.STRING)
    assert run("DictVectorizer", names, {5: "x"}, int64_vocabulary=[4, 5]) == [["", "x"]]
    assert run("CastMap", names, {5: "1.5", -2: "7"}) == [[7, 1.5]]
    numbers = map_of(TensorProto.INT64, TensorProto.FLOAT)
    sparse = {"map_form": "SPARSE", "max_map": 3, "cast_to": "TO_INT64"}
    assert run("CastMap", numbers, {2: 4.0, 0: 1.0, 9: 3.0}, **sparse) == [[1, 0, 4]]


@pytest.mark.parametrize(
    "keys", [{"classlabels_int64s": [3, 1, 2]}, {"classlabels_strings": "cab"}]
)
@pytest.mark.parametrize("x", [ROWS, ROWS[0], ROWS[:0]])
def test_zip_map(keys, x):
    ((name, labels),) = keys.items()
    model = ml_model("ZipMap", (np.float32, None), **{name: list(labels)})
    expected = [dict(zip(labels, row, strict=True)) for row in x.reshape(-1, 3).tolist()]
    assert run_sprat(model, {"x": x.astype(np.float32)}) == [expected]


@pytest.mark.parametrize(
    ("op", "attributes", "message"),
    [
        ("Scaler", {"scale": [1.0, 2]}, "numbers for 2 features, but there are 3"),
        ("LinearRegressor", {"coefficients": floats(3), "targets": 2}, "do not make 2 rows"),
        ("LinearRegressor", {}, "'coefficients' is missing"),
        ("SVMRegressor", {"coefficients": floats(3), "n_supports": 2}, "for each vector"),
        ("ZipMap", {"classlabels_int64s": [1]}, "a column for each key"),
        ("ZipMap", {"classlabels_int64s": [1], "classlabels_strings": ["a"]}, "it has both"),
        ("CategoryMapper", {"cats_int64s": [1, 2], "cats_strings": ["a"]}, "for each key"),
    ],
)
def test_malformed_attributes(op, attributes, message):
    with pytest.raises(sprat.Error, match=message):
        sprat.load(ml_model(op, ROWS.astype(np.float32), **attributes).SerializeToString())


def test_a_one_hot_encoding_between_other_columns_of_a_linear_model():
    nodes = [
        node("OneHotEncoder", "kind", "hot", "ai.onnx.ml", cats_strings=["a", "b", "c"]),
        node("Concat", "left hot right", "all", axis=1),
        node("LinearRegressor", "all", "y", "ai.onnx.ml", coefficients=floats(14), targets=2),
    ]
    inputs = {"left": (np.float32, [None, 3]), "right": (np.float32, [None, 1])}
    model = make_model(nodes, inputs | {"kind": (object, [None])})
    x = ROWS.astype(np.float32)
    feeds = {"left": x, "right": x[:, 1:2].copy(), "kind": strings("c", "?", "a", "b")}
    check(model, feeds, run_onnxruntime)
    loaded = sprat.load(model.SerializeToString())
    assert "sparse_product" in {step.op for step in loaded.describe().nodes}
    for name, rows in feeds.items():
        with pytest.raises(sprat.Error):
            loaded.run(feeds | {name: rows[:1]})


def test_lookups_stream():
    pairs = {"keys_int64s": [4, 7], "values_floats": [0.5, 2.0]}
    model = ml_model("LabelEncoder", (np.int64, ["T", 2]), version=2, **pairs)
    stream = sprat.load(model.SerializeToString()).stream("T", pulse=2)
    x = np.array([[4, 7], [7, 7], [1, 4]])
    results = [stream.push({"x": x}), stream.finish()]
    assert np.concatenate([r["y"] for r in results]).tolist() == [[0.5, 2], [2, 2], [0, 0.5]]
