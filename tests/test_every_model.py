"""What every kind of model must do: rule-bound scores, `predict`, and explanations that add up."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
import shap
from bundle import Bundle
from conftest import KINDS, QUICK, Flowsieve, assert_same_verdicts


@pytest.fixture(scope="module", params=KINDS)
def trained(request, tmp_path_factory, flows):
    """With host context, which is what could let another flow into a score."""
    flowsieve = Flowsieve(tmp_path_factory.mktemp(request.param))
    flowsieve.run("table", data=flows, model=request.param, **QUICK, **{"detector.context": "true"})
    flowsieve("models", "export", "detector", "m.safetensors")
    flowsieve.kind, flowsieve.scored = request.param, flowsieve.frame("SELECT * FROM scored ORDER BY row_id")
    flowsieve.bundle = Bundle(flowsieve.folder / "m.safetensors")
    return flowsieve


def test_the_list_of_kinds_is_whole(flowsieve):
    assert f"One of {', '.join(f'`{kind}`' for kind in KINDS)}." in flowsieve("reference", "settings").stdout


@pytest.mark.parametrize("seed", range(4))
def test_a_score_depends_on_the_flow_and_on_earlier_flows_only(trained, flows, seed):
    random, rows = np.random.default_rng(seed), pd.read_csv(flows, parse_dates=["ts"], date_format="ISO8601")
    # Coarse times make ties.
    rows = rows.assign(n=rows.index, ts=rows.ts.dt.floor(random.choice(["us", "s", "min"])), duration=rows.duration.round(seed))

    def score(name, *options):
        trained("score", "m.safetensors", name, "--output", "out.parquet", *options)
        return pd.read_parquet(trained.folder / "out.parquet").set_index("n").sort_index()

    rows.to_parquet(trained.folder / "whole.parquet")
    expected = score("whole.parquet")
    end = rows.ts + pd.to_timedelta(rows.duration, unit="s")
    hosts = pd.concat([rows.src_ip, rows.dst_ip]).unique()
    names = {host: f"2001:db8::{number:x}" for host, number in zip(hosts, random.permutation(len(hosts)), strict=True)}
    changed = rows[end <= end.quantile(random.uniform(0.2, 0.9))].sample(frac=1, random_state=seed)
    changed = changed.assign(
        src_ip=changed.src_ip.map(names), dst_ip=changed.dst_ip.map(names), label=random.permutation(changed.label)
    )
    changed = changed.drop(columns="label") if seed % 2 else changed
    for part, some in changed.groupby(random.integers(1 + seed, size=len(changed))):
        trained.write(f"parts{seed}/{part}.csv", some.to_csv(index=False))
    ours = score(f"parts{seed}", "--threads", 1 + seed % 3)
    assert_same_verdicts(ours, expected.loc[ours.index])
    assert len(ours) == len(changed) and ours.src_flows_1h.max() > 10

    # The earlier flows do matter.
    rows[::3].to_parquet(trained.folder / "thin.parquet")
    assert not np.allclose(score("thin.parquet").attack_score, expected.attack_score[::3], atol=1e-4)


def test_predict_gives_the_stages_scores_whatever_the_filter(trained, flows):
    scored, columns = trained.scored, list(trained.scored.columns.drop("run_id"))
    assert trained.frame("SELECT * FROM predict(flows) ORDER BY row_id")[columns].equals(scored[columns])
    picked = scored[(scored.label != "benign") & (scored.row_id % 7 == 0)]
    for rows in (
        "(SELECT * FROM raw WHERE label <> 'benign' AND row_id % 7 = 0)",
        "(SELECT f.* FROM flows f JOIN scored s ON f.row_id = s.row_id WHERE s.label <> 'benign' AND f.row_id % 7 = 0)",
        "(SELECT * FROM (SELECT * FROM raw WHERE label = 'scan' UNION ALL BY NAME SELECT * FROM flows WHERE label <> 'scan')"
        " WHERE label <> 'benign' AND row_id % 7 = 0)",
    ):
        assert_same_verdicts(trained.frame(f"SELECT * FROM predict({rows}, model => 'table.detector@1') ORDER BY row_id"), picked)
    renamed = "SELECT * FROM predict((SELECT * REPLACE ('x' AS sensor) FROM raw)) ORDER BY row_id"
    assert_same_verdicts(trained.frame(renamed), scored)
    outside = "SELECT * FROM predict('whole.parquet') WHERE label <> 'benign' AND row_id % 7 = 0 ORDER BY row_id"
    trained("sql", "COPY (SELECT * FROM raw) TO 'whole.parquet'")
    assert_same_verdicts(trained.frame(outside), picked)


def test_contributions_add_up_to_the_predicted_classs_output(trained):
    rows = trained.scored.groupby(["predicted", "novel"]).head(5).set_index("row_id")
    picked = f"row_id IN ({', '.join(map(str, rows.index))})"
    parts = trained.frame(f"SELECT * FROM shap(scored) WHERE {picked}")
    again = trained.frame(f"SELECT * FROM shap((SELECT * FROM raw WHERE {picked}), model => 'detector')")
    assert parts.sort_values(["row_id", "feature"], ignore_index=True).equals(
        again.sort_values(["row_id", "feature"], ignore_index=True)
    )

    shown, flows = trained.json("models", "show", "detector"), parts.groupby("row_id").first().loc[rows.index]
    assert (
        parts.groupby("row_id").feature.agg(list) == pd.Series([shown["features"]] * len(rows), rows.index).sort_index()
    ).all()
    np.testing.assert_allclose(parts.groupby("row_id").contribution.sum()[rows.index] + flows.base_value, flows.output, atol=1e-4)
    assert (
        flows.predicted.equals(rows.predicted)
        and ((flows.output_of == "distance") == (rows.novel | (trained.kind == "novelty"))).all()
    )
    values = parts.pivot(index="row_id", columns="feature", values="value").loc[rows.index]
    assert values.dst_port.tolist() == rows.dst_port.astype(str).tolist() and values.state.tolist() == rows.state.tolist()
    assert (
        set(shown["importance"]) == set(shown["features"])
        and max(shown["importance"].values()) == next(iter(shown["importance"].values())) > 0
    )


@pytest.mark.parametrize("trained", [kind for kind in KINDS if kind not in ("gated_cnn", "hyperids")], indirect=True)
def test_scores_are_those_of_xgboost_catboost_and_scikit_learn(trained):
    expected = trained.bundle.score(pl.from_pandas(trained.scored)).to_pandas()
    assert_same_verdicts(trained.scored, expected)
    assert trained.scored.novel.equals(expected.novel)


def for_the_shap_package(bundle):
    """It does not read XGBoost's trees with a value for every class in a leaf, and takes them as arrays."""
    if bundle.card["kind"] != "random_forest":
        return bundle.boosters[""]

    def arrays(tree):
        left, right, is_leaf = (
            np.array(tree["left_children"]),
            np.array(tree["right_children"]),
            np.array(tree["left_children"]) < 0,
        )
        right, leaves = (
            np.where(is_leaf, -1, right),
            np.reshape(tree["leaf_weights"], (-1, len(bundle.classes)))[np.where(is_leaf, right, 0)],
        )
        return {
            "children_left": left,
            "children_right": right,
            "children_default": np.where(tree["default_left"], left, right),
            "features": np.array(tree["split_indices"]),
            "values": leaves,
            "node_sample_weight": np.array(tree["sum_hessian"]),
            # It sends an equal value left, and XGBoost right.
            "thresholds": np.nextafter(np.float32(tree["split_conditions"]), np.float32(-np.inf)).astype(float),
        }

    saved = json.loads(bundle.boosters[""].save_raw("json"))
    return {"trees": [arrays(tree) for tree in saved["learner"]["gradient_booster"]["model"]["trees"]]}


@pytest.mark.parametrize("trained", ["sieve", "xgboost", "catboost", "random_forest"], indirect=True)
def test_shapley_values_of_trees_are_the_shap_packages(trained):
    rows, bundle = trained.scored[~trained.scored.novel].groupby("predicted").head(10).sort_values("row_id"), trained.bundle
    expected = shap.TreeExplainer(for_the_shap_package(bundle))(bundle.encode(pl.from_pandas(rows)))
    ours = trained.frame(f"SELECT * FROM shap(scored) WHERE row_id IN ({', '.join(map(str, rows.row_id))})")
    ours, own = (
        ours.sort_values("row_id", kind="stable"),
        (np.arange(len(rows)), rows.predicted.map(bundle.classes.index).to_numpy()),
    )
    np.testing.assert_allclose(ours.contribution.to_numpy().reshape(len(rows), -1), expected.values[own[0], :, own[1]], atol=1e-4)
    np.testing.assert_allclose(ours.groupby("row_id").base_value.first(), expected.base_values[own], atol=1e-4)
