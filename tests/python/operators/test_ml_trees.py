"""The tree operators, against a plain walk in Python and against ONNX Runtime."""

import operator

import numpy as np
import pytest

import sprat
from helpers import check, run_onnxruntime, run_sprat
from ml_helpers import ml_model

TESTS = [operator.le, operator.lt, operator.ge, operator.gt, operator.eq, operator.ne]
MEMBER = 6
AVERAGE, SUM, MIN, MAX = range(4)


def awkward_numbers(random, dtype, count):
    """With neighbours that differ in the last bit."""
    plain = random.standard_normal(count).astype(dtype)
    least = np.finfo(dtype).smallest_subnormal
    special = np.array([0, -0.0, 1, np.inf, -np.inf, np.nan, least, -least, 1e-40], dtype)
    return np.concatenate([plain, np.nextafter(plain, dtype(9)), special])


def random_ensemble(random, pool, trees, size, targets, shared, one_target):
    branches, leaves, roots = [], [], []

    def grow(budget, tree):
        if budget == 0:
            target = tree % targets if one_target else random.integers(targets)
            leaves.append((target, random.integers(-64, 64) / 8))
            return len(leaves) - 1, 1
        index = len(branches)
        branches.append(None)
        left = random.integers(budget)
        yes = grow(left, tree)
        no = grow(budget - 1 - left, tree)
        if shared and not yes[1] and random.random() < 0.3:
            no = (int(random.integers(yes[0], len(branches))), 0)
        members = random.choice(pool[~np.isnan(pool)], random.integers(1, 4))
        test = (random.integers(3) * 2, random.integers(7), random.choice(pool), members)
        branches[index] = (*test, random.integers(2), yes, no)
        return index, 0

    for tree in range(trees):
        roots.append(grow(random.integers(1, size + 1), tree)[0])
    return branches, leaves, roots


def ensemble_attributes(branches, leaves, roots, dtype):
    features, modes, splits, sets, nan_routes, yes, no = zip(*branches, strict=True)
    members = [[*s, np.nan] for s, mode in zip(sets, modes, strict=True) if mode == MEMBER]
    return {
        "tree_roots": roots,
        "nodes_featureids": features,
        "nodes_modes": np.array(modes, np.uint8),
        "nodes_splits": np.array(splits, dtype),
        "nodes_missing_value_tracks_true": nan_routes,
        "nodes_truenodeids": [link[0] for link in yes],
        "nodes_trueleafs": [link[1] for link in yes],
        "nodes_falsenodeids": [link[0] for link in no],
        "nodes_falseleafs": [link[1] for link in no],
        "membership_values": np.array([m for s in members for m in s], dtype),
        "leaf_targetids": [leaf[0] for leaf in leaves],
        "leaf_weights": np.array([leaf[1] for leaf in leaves], dtype),
    }


def walk(branches, leaves, roots, row, targets, aggregate):
    votes = [[] for _ in range(targets)]
    for root in roots:
        index, is_leaf = root, False
        while not is_leaf:
            feature, mode, split, members, nan_route, yes, no = branches[index]
            x = row[feature]
            holds = x in members.tolist() if mode == MEMBER else TESTS[mode](x, float(split))
            index, is_leaf = yes if (nan_route if x != x else holds) else no
        votes[leaves[index][0]].append(leaves[index][1])
    combine = {AVERAGE: lambda v: sum(v) / len(roots), SUM: sum, MIN: min, MAX: max}[aggregate]
    return [combine(v) if v else 0 for v in votes]


@pytest.mark.parametrize("seed", range(48))
def test_random_ensembles(seed):
    random = np.random.default_rng(seed)
    x_type, table_type = ((np.float32, np.float64)[seed >> bit & 1] for bit in (0, 1))
    pool = awkward_numbers(random, table_type, random.choice([3, 400]))
    trees, size = [(3, 5), (40, 60), (4, 700)][seed // 4 % 3]
    targets = int(random.choice([1, 3]))
    aggregate = int(random.choice([SUM, SUM, SUM, AVERAGE, MIN, MAX]))
    ensemble = random_ensemble(random, pool, trees, size, targets, seed % 5 < 2, seed % 7 < 5)
    x = random.choice(np.concatenate([pool, pool.astype(np.float32)]), (530, 5)).astype(x_type)
    attributes = ensemble_attributes(*ensemble, table_type)
    model = ml_model(
        "TreeEnsemble", x, version=5, n_targets=targets, aggregate_function=aggregate, **attributes
    )
    expected = np.array([walk(*ensemble, row, targets, aggregate) for row in x.tolist()], x_type)
    loaded = sprat.load(model.SerializeToString())
    for rows in (1, 5, 70, 530):
        np.testing.assert_allclose(loaded.run(x[:rows])["y"], expected[:rows], rtol=2e-7)
    many = loaded.run(np.tile(x, (17, 1)))["y"]
    np.testing.assert_allclose(many, np.tile(expected, (17, 1)), rtol=2e-7)


STUMPS = {
    "nodes_treeids": [0, 0, 0, 7, 7, 7, 9],
    "nodes_nodeids": [0, 1, 2, 5, 3, 4, 0],
    "nodes_featureids": [0, 0, 0, 1, 0, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF", "BRANCH_GT", "LEAF", "LEAF", "LEAF"],
    "nodes_values": [0.5, 0, 0, 1.5, 0, 0, 0],
    "nodes_truenodeids": [1, 0, 0, 4, 0, 0, 0],
    "nodes_falsenodeids": [2, 0, 0, 3, 0, 0, 0],
}
ROWS = np.array([[0, 0], [0, 2], [1, 1], [1, 2]])


def votes(prefix, ids, weights=(0.125, 0.5, 0.0625, 0.25, 0.03125)):
    lists = {"treeids": [7, 0, 0, 7, 9], "nodeids": [3, 1, 2, 4, 0], "ids": ids}
    return {f"{prefix}_{key}": list(v) for key, v in (lists | {"weights": weights}).items()}


def regressor(x=ROWS, **changes):
    attributes = STUMPS | votes("target", [0, 1, 0, 0, 1]) | {"n_targets": 2} | changes
    return ml_model("TreeEnsembleRegressor", x, version=3, **attributes)


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT"])
def test_regressor(aggregate, transform):
    x = ROWS.astype(np.float32)
    more = {"aggregate_function": aggregate, "post_transform": transform, "base_values": [0.1, 0.2]}
    check(regressor(x, **more), {"x": x}, run_onnxruntime)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize(
    ("labels", "ids", "more"),
    [
        ([0, 1], [0] * 5, {}),
        ([0, 1], [0] * 5, {"class_weights": [1.0, -3, 2, -1, 0.5]}),
        ([0, 1], [0] * 5, {"class_weights": [1.0, -3, 2, -1, 0.5], "post_transform": "LOGISTIC"}),
        ([5, 6, 9], [0, 1, 2, 0, 2], {"post_transform": "SOFTMAX", "base_values": [0.1, 0, 0.1]}),
        ([5, 6, 9], [0, 1, 0, 0, 0], {"post_transform": "SOFTMAX_ZERO"}),
    ],
)
def test_classifier(dtype, labels, ids, more):
    x = ROWS.astype(dtype)
    attributes = STUMPS | votes("class", ids) | {"classlabels_int64s": labels} | more
    model = ml_model("TreeEnsembleClassifier", x, "label y", version=3, **attributes)
    check(model, {"x": x}, run_onnxruntime)


def test_a_margin_of_positive_weights_picks_the_likelier_class():
    x = ROWS.astype(np.float32)
    attributes = STUMPS | votes("class", [0] * 5) | {"classlabels_strings": ["no", "yes"]}
    model = ml_model(
        "TreeEnsembleClassifier", x, "label y", post_transform="LOGISTIC", **attributes
    )
    labels, probabilities = run_sprat(model, {"x": x})
    assert (probabilities[:, 1] > 0.5).all()
    assert list(labels) == ["yes"] * 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0, 4, 0, 0, 0]}, "cycle"),
        ({"nodes_falsenodeids": [8, 0, 0, 3, 0, 0, 0]}, "tree 0 has no node 8"),
        ({"nodes_nodeids": [0, 1, 1, 5, 3, 4, 0]}, "lists node 1 twice"),
        ({"nodes_featureids": [2, 0, 0, 1, 0, 0, 0]}, "read feature 2, but a row has only 2"),
        ({"nodes_featureids": [1 << 32, 0, 0, 1, 0, 0, 0]}, "feature"),
        ({"nodes_featureids": [0]}, "'nodes_featureids' has 1 entries"),
        ({"nodes_modes": ["LEAF"] * 6 + ["TWIG"]}, "unknown mode 'TWIG'"),
        ({"target_ids": [0, 0, 2, 0, 0]}, "votes for target 2"),
        ({"target_treeids": [0, 0, 0, 0, 1]}, "has no node"),
        ({"n_targets": -1}, "at least one target"),
    ],
)
def test_a_malformed_tree_is_refused_at_load(changes, message):
    with pytest.raises(sprat.Error, match=message):
        sprat.load(regressor(**changes).SerializeToString())


def test_a_long_chain_with_shared_nodes():
    """It has 2**50000 paths, so nothing may follow them all, or recurse along one."""
    count = 50_000
    links = [(i + 1, 0) for i in range(count - 1)]
    branches = [(0, 0, 0.0, (), 0, link, link) for link in links]
    branches.append((0, 0, 0.0, (), 0, (0, 1), (1, 1)))
    attributes = ensemble_attributes(branches, [(0, 1), (0, 2)], [0], np.float32)
    x = np.array([[-1], [1]] * 8, np.float32)
    model = ml_model("TreeEnsemble", x, version=5, n_targets=1, **attributes)
    assert run_sprat(model, {"x": x})[0].ravel().tolist() == [1, 2] * 8
