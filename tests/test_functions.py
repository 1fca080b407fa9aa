"""The SQL functions against scikit-learn and imbalanced-learn."""

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import SMOTE
from imblearn.under_sampling import RandomUnderSampler
from scipy.stats import ks_2samp, variation
from sklearn.metrics import mutual_info_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import minmax_scale

FEATURES = ["a", "b", "c"]


@pytest.fixture
def rows(flowsieve):
    random = np.random.default_rng(1)
    label = np.repeat(["benign", "dos", "rare"], [3000, 400, 40])
    values = minmax_scale(random.lognormal(0, 0.5, (len(label), 3)) + (label == "dos")[:, None])
    frame = pd.DataFrame(values, columns=FEATURES).assign(label=label, row_id=range(len(label)))
    frame.to_parquet(flowsieve.folder / "t.parquet")
    return frame


@pytest.mark.parametrize(("count", "width", "k"), [(3000, 2, 10), (2000, 37, 5), (12, 3, 11)])
def test_neighbors_are_scikit_learns(flowsieve, count, width, k):
    points = np.random.default_rng(count).normal(size=(count, width)).astype("float32")
    points[: count // 10] = points[0]
    pd.DataFrame(points).add_prefix("f").assign(row_id=range(count)).to_parquet(flowsieve.folder / "t.parquet")
    ours = flowsieve.frame(f"SELECT * FROM neighbors('t.parquet', k => {k}) ORDER BY row_id, distance")
    expected, _ = NearestNeighbors(n_neighbors=k, algorithm="kd_tree").fit(points).kneighbors()
    np.testing.assert_allclose(ours.distance, expected.ravel(), atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(points[ours.row_id] - points[ours.neighbor_id], axis=1), ours.distance, atol=1e-5)
    assert (ours.row_id != ours.neighbor_id).all() and not ours.duplicated(["row_id", "neighbor_id"]).any()


def test_smote_draws_as_imbalanced_learn_does(flowsieve, rows):
    ours = flowsieve.frame("SELECT * FROM smote('t.parquet')")
    x, y = SMOTE(random_state=0).fit_resample(rows[FEATURES], rows.label)
    assert ours.label.value_counts().to_dict() == y.value_counts().to_dict()
    for label in ("dos", "rare"):
        for feature in FEATURES:
            assert ks_2samp(ours[feature][ours.label == label], x[feature][y == label]).pvalue > 1e-3
        real, made = rows[rows.label == label].set_index("row_id")[FEATURES], ours[ours.synthetic & (ours.label == label)]
        near = NearestNeighbors(n_neighbors=5).fit(real).kneighbors(return_distance=False)
        parents = real.index.get_indexer(made.parent_id)
        step = made[FEATURES].to_numpy() - real.to_numpy()[parents]
        ways = real.to_numpy()[near[parents]] - real.to_numpy()[parents, None]
        share = ((ways * step[:, None]).sum(2) / (ways**2).sum(2)).clip(0, 1)
        assert np.linalg.norm(ways * share[..., None] - step[:, None], axis=2).min(1).max() < 1e-9


def test_undersample_keeps_as_many_as_imbalanced_learn(flowsieve, rows):
    ours = flowsieve.frame("SELECT * FROM undersample('t.parquet', rows => 300)")
    _, y = RandomUnderSampler(sampling_strategy={"benign": 300, "dos": 300}).fit_resample(rows[FEATURES], rows.label)
    assert ours.label.value_counts().to_dict() == y.value_counts().to_dict()
    assert ours.row_id.is_unique and ks_2samp(ours.row_id[ours.label == "benign"], range(3000)).pvalue > 1e-3


def test_a_split_has_scikit_learns_shares_whatever_the_order(flowsieve, rows):
    query = "SELECT a, label, split FROM stratified_split('t.parquet', test => 0.2, validation => 0, seed => {}) ORDER BY a"
    ours = flowsieve.frame(query.format(3))
    _, test = train_test_split(rows, test_size=0.2, stratify=rows.label)
    assert ours.label[ours.split == "test"].value_counts().to_dict() == test.label.value_counts().to_dict()
    rows.sample(frac=1, random_state=0).assign(row_id=range(len(rows))).to_parquet(flowsieve.folder / "t.parquet", index=False)
    assert ours.equals(flowsieve.frame(query.format(3))) and not ours.equals(flowsieve.frame(query.format(4)))


def test_feature_scores_are_scipys_and_scikit_learns(flowsieve, rows):
    rows = rows.assign(a=(rows.a * 20).round(), b=np.where(rows.b > 0.3, "x", "y"))
    rows.to_parquet(flowsieve.folder / "t.parquet")
    scores = "SELECT feature, score FROM select_features('t.parquet', method => '{}')"
    information, spread = (dict(flowsieve.values(scores.format(method))) for method in ("mutual_information", "variation"))
    assert set(information) == set(FEATURES)
    assert [information[name] for name in "ab"] == pytest.approx([mutual_info_score(rows.label, rows[name]) for name in "ab"])
    assert information["c"] == pytest.approx(mutual_info_score(rows.label, pd.qcut(rows.c, 64, labels=False)), rel=0.05)
    assert [spread[name] for name in "ac"] == pytest.approx([variation(rows[name]) for name in "ac"])
