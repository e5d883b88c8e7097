"""Converted pipelines predict what the libraries that trained them do."""

import numpy as np
import pandas as pd
import pytest

import sprat
from pipelines import PIPELINES, trained


def predictions(model, x):
    results = model.run(x)
    return [
        np.array([list(row.values()) for row in y]) if isinstance(y, list) else y
        for y in results.values()
    ]


def expected_scores(estimator, x):
    if hasattr(estimator, "predict_proba"):
        return estimator.predict_proba(x)
    scores = estimator.decision_function(x)
    binary = len(getattr(estimator, "classes_", ())) == 2
    return np.stack([scores, -scores], axis=1) if binary else scores


@pytest.mark.parametrize("name", PIPELINES)
def test_pipeline(name):
    estimator, converted, x = trained(name)
    expected = estimator.predict(x)
    for plain in (False, True):
        model = sprat.load(converted.SerializeToString(), plain=plain)
        first, *scores = predictions(model, x)
        if not scores:
            np.testing.assert_allclose(first.ravel(), expected, rtol=2e-5, atol=2e-5)
            continue
        np.testing.assert_array_equal(first.ravel(), expected)
        wanted = expected_scores(estimator, x)
        np.testing.assert_allclose(scores[0].reshape(wanted.shape), wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["forest-multi", "xgboost-categories", "lightgbm-multi"])
def test_trees_give_a_row_the_same_bits_in_any_batch(name):
    _, converted, x = trained(name)
    x = np.tile(x, (15, 1))
    model = sprat.load(converted.SerializeToString(), threads=1)
    whole = predictions(model, x)[-1]
    for rows in (0, 1, 7, 100, 513):
        assert predictions(model, x[:rows])[-1].tobytes() == whole[:rows].tobytes()
    threaded = sprat.load(converted.SerializeToString(), threads=3)
    assert predictions(threaded, x)[-1].tobytes() == whole.tobytes()


@pytest.mark.parametrize("name", ["columns-logistic", "tfidf-logistic", "counts-bayes"])
def test_categories_and_words_stay_sparse_before_a_linear_model(name):
    _, converted, x = trained(name)
    model = sprat.load(converted.SerializeToString())
    operators = {node.op for node in model.describe().nodes}
    assert "sparse_product" in operators
    assert "densify" not in operators
    whole = predictions(model, x)[-1]
    for row in range(12):
        np.testing.assert_allclose(predictions(model, x[row : row + 1])[-1][0], whole[row], 1e-5)


def test_probabilities_without_maps():
    estimator, converted, x = trained("forest-multi")
    model = sprat.load(converted.SerializeToString())
    maps = model.run(x)["output_probability"]
    assert list(maps[0]) == list(estimator.classes_)
    plain = model.without_maps()
    assert "zip_maps" not in {node.op for node in plain.describe().nodes}
    results = plain.run(x)
    assert list(results) == ["output_label", "output_probability.keys", "output_probability.values"]
    table = pd.DataFrame(
        results["output_probability.values"], columns=results["output_probability.keys"]
    )
    assert table.to_dict("records") == maps


@pytest.mark.parametrize(
    "name", ["xgboost-categories", "svc-multi-probabilities", "columns-forest", "tfidf-logistic"]
)
def test_a_saved_pipeline_gives_the_same(name, tmp_path):
    _, converted, x = trained(name)
    model = sprat.load(converted.SerializeToString())
    model.save(tmp_path / "saved.nnef.tgz")
    saved = sprat.load(tmp_path / "saved.nnef.tgz")
    np.testing.assert_equal(saved.run(x), model.run(x))
    np.testing.assert_equal(saved.without_maps().run(x), model.without_maps().run(x))
