"""The operators of classical ML and of text. The `tabular` rows time trees, and whole pipelines."""

from itertools import product

import numpy as np

from bench.cases import Cases, Tensor, case, f32, f64, i64


def _numbers(count: int, seed: int = 0) -> list[float]:
    return list(np.random.default_rng(seed).uniform(0.1, 1, count))


def _features() -> Cases:
    for dtype, (rows, width) in product((f32, f64), ((65536, 3), (2048, 100))):
        x = Tensor((rows, width), dtype)
        yield case("ai.onnx.ml.Scaler", x, offset=_numbers(width), scale=_numbers(width))
        yield case("ai.onnx.ml.ArrayFeatureExtractor", x, [2, 0])
        yield case("ai.onnx.ml.FeatureVectorizer", x, x, inputdimensions=[width, width])
        for norm in ("L1", "L2", "MAX"):
            # The engines agree on "MAX" for positive numbers only.
            yield case(
                "ai.onnx.ml.Normalizer", Tensor(x.shape, dtype, "positive"), norm=norm, note=norm
            )
        for classes in (2, 10):
            yield case(
                "ai.onnx.ml.LinearClassifier",
                x,
                coefficients=_numbers(classes * width),
                intercepts=_numbers(classes),
                classlabels_ints=range(classes),
                post_transform="SOFTMAX",
                outputs=2,
                note=f"classes-{classes}",
            )
        if dtype is f32:
            yield case("ai.onnx.ml.Binarizer", x)
            yield case(
                "ai.onnx.ml.Imputer",
                x,
                imputed_value_floats=_numbers(width),
                replaced_value_float=np.nan,
            )
            yield case(
                "ai.onnx.ml.LinearRegressor", x, coefficients=_numbers(width), intercepts=[1.0]
            )
            yield case(
                "ai.onnx.ml.SVMRegressor",
                Tensor((2048, width)),
                coefficients=_numbers(100),
                support_vectors=_numbers(100 * width),
                n_supports=100,
                kernel_type="RBF",
                kernel_params=[1 / width, 0.0, 3.0],
                rho=[0.5],
            )


def _categories() -> Cases:
    for count in (4, 100):
        numbers, words, note = list(range(count)), [str(n) for n in range(count)], f"of-{count}"
        number, word = Tensor((10000,), i64, count), Tensor((10000,), str, count)
        yield case("ai.onnx.ml.OneHotEncoder", number, cats_int64s=numbers, note=note)
        yield case("ai.onnx.ml.OneHotEncoder", word, cats_strings=words, note=note)
        yield case(
            "ai.onnx.ml.LabelEncoder", word, keys_strings=words, values_int64s=numbers, note=note
        )
        yield case(
            "ai.onnx.ml.LabelEncoder",
            number,
            keys_int64s=numbers,
            values_floats=_numbers(count),
            note=note,
        )
        yield case(
            "ai.onnx.ml.CategoryMapper", number, cats_strings=words, cats_int64s=numbers, note=note
        )


def _text() -> Cases:
    words = Tensor((10000,), str, 100000)
    yield case("StringConcat", words, words)
    yield case("StringSplit", words, delimiter="1", outputs=2)
    yield case("StringNormalizer", words, case_change_action="LOWER", locale="C")
    yield case("RegexFullMatch", words, pattern="[1-4]+.5?")
    yield case("Equal", words, words)
    yield case("Gather", Tensor((1000,), str, 100000), Tensor((10000,), i64, 1000))
    yield case(
        "TfIdfVectorizer",
        Tensor((100, 200), i64, 2000),
        mode="TF",
        min_gram_length=1,
        max_gram_length=1,
        max_skip_count=0,
        ngram_counts=[0],
        ngram_indexes=range(1000),
        pool_int64s=range(1000),
    )


def cases() -> Cases:
    for family in (_features, _categories, _text):
        yield from family()
