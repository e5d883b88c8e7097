"""Converted pipelines of scikit-learn, XGBoost and LightGBM, and lookups of strings."""

from collections.abc import Callable
from functools import cache, partial
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench.engines import LOADERS, Loader
from bench.onnx_rows import Job, one_run
from bench.row import Engine, Row, Run
from bench.zoo import Feeds

ROWS_SCORED = 10_000
ROWS_TRAINED = 10_000
FEATURES = 28
# ONNX Runtime needs the locale to be installed, and this one always is.
TOKENS = {"tokenexp": "[a-z0-9]{2,}", "locale": "C.UTF-8"}
PEERS = {name: LOADERS[name] for name in ("sprat", "onnxruntime")}


class Pipeline(NamedTuple):
    path: Path
    feeds: Feeds
    estimator: Any
    rows: Any  # as the estimator takes them


# Each gives a fitted estimator, and rows that it has not seen.
Train = Callable[[], tuple[Any, Any]]


def _numbers(classes: int) -> tuple[Any, Any]:
    from sklearn.datasets import make_classification

    count = ROWS_TRAINED + ROWS_SCORED
    x, y = make_classification(
        count, FEATURES, n_informative=16, n_classes=classes, flip_y=0.1, random_state=0
    )
    return x.astype(np.float32), y


def _fit(estimator: Any, x: Any, y: Any, trained: int = ROWS_TRAINED) -> tuple[Any, Any]:
    return estimator.fit(x[:trained], y[:trained]), x[-ROWS_SCORED:]


@cache
def _xgboost(trees: int) -> tuple[Any, Any]:
    from xgboost import XGBClassifier

    x, y = _numbers(2)
    x[np.random.default_rng(0).random(x.shape) < 0.05] = np.nan
    return _fit(XGBClassifier(n_estimators=trees, learning_rate=0.05, n_jobs=1), x, y)


@cache
def _lightgbm() -> tuple[Any, Any]:
    from lightgbm import LGBMRegressor

    return _fit(LGBMRegressor(n_estimators=300, n_jobs=1, verbose=-1), *_numbers(5))


@cache
def _forest() -> tuple[Any, Any]:
    from sklearn.ensemble import RandomForestClassifier

    return _fit(RandomForestClassifier(100, random_state=0), *_numbers(3))


@cache
def _svm() -> tuple[Any, Any]:
    from sklearn.svm import SVC

    return _fit(SVC(probability=True, random_state=0), *_numbers(3), trained=2000)


@cache
def _columns() -> tuple[Any, Any]:
    import pandas as pd
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    random = np.random.default_rng(0)
    x, y = _numbers(2)
    x[random.random(x.shape) < 0.05] = np.nan
    numbers = {f"number_{i}": x[:, i] for i in range(6)}
    labels = {
        f"label_{count}": [f"kind {i}" for i in (random.integers(0, count, len(y)) + y) % count]
        for count in (2, 7, 16, 40, 200)
    }
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), list(numbers)),
        (OneHotEncoder(handle_unknown="ignore"), list(labels)),
    )
    return _fit(make_pipeline(columns, LogisticRegression()), pd.DataFrame(numbers | labels), y)


def _words(random: np.random.Generator, count: int) -> Any:
    """Distinct, and from 3 to about 12 letters long."""
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    stems = ["".join(random.choice(letters, random.integers(2, 8))) for _ in range(1000)]
    return np.array([f"{stems[i % 1000]}{i:x}" for i in range(count)], object)


@cache
def _text() -> tuple[Any, Any]:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    random = np.random.default_rng(0)
    words = _words(random, 5000)
    y = random.integers(0, 4, ROWS_TRAINED + ROWS_SCORED)
    picks = [(random.zipf(1.3, random.integers(5, 60)) + label) % len(words) for label in y]
    texts = np.array([" ".join(words[pick]).capitalize() + "." for pick in picks], object)
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2)
    return _fit(make_pipeline(vectorizer, LogisticRegression()), texts, y, trained=2000)


def _convert(estimator: Any, rows: Any, maps: bool) -> Any:
    import onnxmltools
    import skl2onnx
    from onnxmltools.convert.common.data_types import FloatTensorType
    from sklearn.feature_extraction.text import TfidfVectorizer

    library = type(estimator).__module__.partition(".")[0]
    if library != "sklearn":
        types = [("X", FloatTensorType([None, FEATURES]))]
        return getattr(onnxmltools, f"convert_{library}")(estimator, initial_types=types)
    last = estimator[-1] if hasattr(estimator, "steps") else estimator
    options = {id(last): {"zipmap": maps}, TfidfVectorizer: TOKENS}
    sample = rows[:1].astype(str) if rows.ndim == 1 else rows[:1]
    return skl2onnx.to_onnx(estimator, sample, options=options)


def _prepare(train: Train, maps: bool, folder: Path) -> Pipeline:
    estimator, rows = train()
    path = folder / "pipeline.onnx"
    path.write_bytes(_convert(estimator, rows, maps).SerializeToString())
    if hasattr(rows, "columns"):
        feeds = {name: np.ascontiguousarray(rows[[name]].to_numpy()) for name in rows.columns}
    else:
        feeds = {"X": rows}
    return Pipeline(path, feeds, estimator, rows)


def _last_output(loader: Loader, job: Pipeline, threads: int) -> Callable[[Feeds], Any]:
    session = loader(job.path, threads, None)
    last: Any = session.outputs[-1] if loader is LOADERS["sprat"] else -1
    return lambda feeds: session.call(feeds)[last]


def _batch(loader: Loader, job: Pipeline, threads: int) -> Run:
    return partial(_last_output(loader, job, threads), job.feeds)


def _last_map(loader: Loader, job: Pipeline, threads: int) -> Run:
    call = _last_output(loader, job, threads)
    return lambda: np.array(list(call(job.feeds)[-1].values()))


def _single_rows(loader: Loader, job: Pipeline, threads: int) -> Run:
    """Another row each time, as in a service: one row again would train the branch predictor."""
    call = _last_output(loader, job, threads)
    feeds = cycle([{k: x[i : i + 1] for k, x in job.feeds.items()} for i in range(2000)])
    return lambda: call(next(feeds))


def _trainer(job: Pipeline, threads: int) -> Run:
    if "n_jobs" in job.estimator.get_params(deep=False):
        job.estimator.set_params(n_jobs=threads)
    return partial(getattr(job.estimator, "predict_proba", job.estimator.predict), job.rows)


def _compile_with_lleaves(job: Pipeline) -> Any:
    import lleaves

    path = job.path.with_suffix(".txt")
    job.estimator.booster_.save_model(path)
    model = lleaves.Model(str(path))
    model.compile()
    return model


def _lleaves(job: Pipeline, threads: int) -> Run:
    return partial(_compile_with_lleaves(job).predict, job.rows.astype(np.float64), n_jobs=threads)


def _lleaves_single_rows(job: Pipeline, threads: int) -> Run:
    model = _compile_with_lleaves(job)
    rows = cycle(job.rows[:2000, None].astype(np.float64))
    return lambda: model.predict(next(rows), n_jobs=1)


def _row(name: str, train: Train, how: Any = _batch, maps: bool = False, **fields: Any) -> Row:
    """`others` are peers that do not read the ONNX file."""
    others: dict[str, Engine] = fields.pop("others", {})
    engines = {peer: partial(how, loader) for peer, loader in PEERS.items()} | others
    prepare = partial(_prepare, train, maps)
    return Row(f"tabular/{name}", prepare, engines, **fields)


def _lookup(count: int, folder: Path) -> Job:
    import onnx
    from onnx import helper

    random = np.random.default_rng(0)
    words = _words(random, count + count // 10)
    attributes: dict[str, Any] = {
        "keys_strings": list(words[:count]),
        "values_int64s": list(range(count)),
    }
    node = helper.make_node("LabelEncoder", ["x"], ["y"], domain="ai.onnx.ml", **attributes)
    x = helper.make_tensor_value_info("x", onnx.TensorProto.STRING, [None])
    y = helper.make_tensor_value_info("y", onnx.TensorProto.INT64, [None])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 2)]
    graph = helper.make_graph([node], "lookup", [x], [y])
    path = folder / "lookup.onnx"
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=opsets), path)
    return Job(path, {"x": random.choice(words, ROWS_SCORED)})


def _lookup_row(count: int) -> Row:
    engines = {name: one_run(loader) for name, loader in PEERS.items()}
    return Row(f"tabular/lookup-{count}", partial(_lookup, count), engines, target=3.0)


_boosted = partial(_xgboost, 300)
ROWS = [
    _row("xgboost", _boosted, others={"xgboost": _trainer}, target=5.0),
    _row(
        "lightgbm",
        _lightgbm,
        others={"lightgbm": _trainer, "lleaves": _lleaves},
        target=5.0,
    ),
    _row("forest", _forest, others={"sklearn": _trainer}, target=3.0),
    _row("svm", _svm, others={"sklearn": _trainer}, target=2.0),
    _row("columns", _columns, others={"sklearn": _trainer}, target=2.0),
    _row("columns-with-maps", _columns, _last_map, maps=True, target=2.0),
    _row("text", _text, others={"sklearn": _trainer}, target=2.0),
    _row("xgboost-one-row", _boosted, _single_rows, target=2.0),
    _row(
        "lightgbm-one-row",
        _lightgbm,
        _single_rows,
        others={"lleaves": _lleaves_single_rows},
        target=2.0,
    ),
    _row("forest-one-row", _forest, _single_rows, target=2.0),
    _row("svm-one-row", _svm, _single_rows, target=2.0),
    _row("columns-one-row", _columns, _single_rows, target=2.0),
    _row("text-one-row", _text, _single_rows, target=2.0),
    _row("load-1000-trees", partial(_xgboost, 1000), _single_rows, measure="load", target=1.0),
    _lookup_row(100),
    _lookup_row(1_000_000),
]
