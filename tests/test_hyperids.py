"""HyperIDS and its parts: the same outputs as PyTorch and CatBoost, windows, switches and balancing."""

import itertools
import os
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from bundle import Bundle
from conftest import SMALL_HYPERIDS, Flowsieve, assert_same_verdicts


def train(flowsieve, data, *options, exit=0, stage=None, **settings):
    own = {f"detector.settings.hyperids.{key}": value for key, value in (SMALL_HYPERIDS | settings).items()}
    own |= {f"detector.{key}": value for key, value in (stage or {}).items()}
    return flowsieve.run("table", *options, data=data, model="hyperids", exit=exit, **own)


def export(flowsieve):
    flowsieve("models", "export", "detector", "m.safetensors")
    return flowsieve.folder / "m.safetensors"


def accuracy(flowsieve):
    return flowsieve.values("SELECT value FROM metrics WHERE split = 'test' AND class IS NULL AND metric = 'accuracy'")[0]


def echoes(rows=6000):
    """A flow is an attack if the flow before it was large, so its own columns say nothing."""
    random = np.random.default_rng(0)
    size, noise = random.random(rows), random.random(rows)
    times = pd.Timestamp("2026-03-01 23:00") + pd.to_timedelta(np.arange(rows), unit="s")
    return pd.DataFrame({"ts": times, "size": size, "noise": noise, "label": np.where(np.roll(size, 1) > 0.7, "echo", "benign")})


ECHO = {"window": 4, "stride": 1, "epochs": 20, "learning_rate": 0.004, "dropout": 0, "catboost": "false", "one_in": 1}


@pytest.mark.parametrize(
    ("settings", "stage"),
    [
        ({"catboost": "false", "xgboost": "false", "hgnn_widths": "[16,24,16]", "skip": "false", "stride": 5}, {}),
        ({"catboost": "false", "xgboost": "false", "scaling": "log", "layers": 1}, {"order": "file"}),
        ({}, {}),
    ],
)
def test_outputs_are_those_of_pytorch_catboost_and_xgboost(flowsieve, flows, settings, stage):
    pytest.importorskip("torch")
    from hyperids import Hyperids

    rows = pd.read_csv(flows)
    # No two vertices are then at one distance from a flow.
    rows.assign(jitter=np.random.default_rng(0).random(len(rows))).to_csv(flowsieve.folder / "flows.csv", index=False)
    train(flowsieve, "flows.csv", stage=stage, precision="f32", **settings)
    scored = flowsieve.frame("SELECT * FROM scored ORDER BY row_id")
    expected = Hyperids(export(flowsieve)).score(pl.from_pandas(scored)).to_pandas()
    is_equal = (scored.predicted == expected.predicted) & ((scored.confidence - expected.confidence).abs() < 1e-4)
    # A threshold of a tree is a training row's own value, so that row's last bit can change its path.
    assert is_equal.mean() > (0.998 if settings else 0.95) and is_equal[scored.split == "test"].mean() > 0.995
    assert scored.confidence.nunique() > 100


def test_the_transformer_reads_the_flows_before_one(flowsieve):
    rows = echoes()
    rows.sample(frac=1, random_state=0).to_parquet(flowsieve.folder / "echoes.parquet")
    train(flowsieve, "echoes.parquet", **ECHO, transformer="false")
    assert accuracy(flowsieve) < 0.75
    train(flowsieve, "echoes.parquet", **ECHO)
    assert accuracy(flowsieve) > 0.93

    # A flow alone with its history: through the lake, and from a file that ends with it, by the exported model.
    scored = flowsieve.frame("SELECT * FROM scored ORDER BY ts")
    for place in (0, 1777, 3599, 3600, 3602):
        one = f"(SELECT * FROM raw WHERE row_id = {scored.row_id[place]})"
        assert_same_verdicts(flowsieve.frame(f"SELECT * FROM predict({one})"), scored[place : place + 1])
        rows[place // 3600 * 3600 : place + 1].to_parquet(flowsieve.folder / "history.parquet")
        flowsieve("score", export(flowsieve), "history.parquet", "--output", "out.parquet")
        assert_same_verdicts(pd.read_parquet(flowsieve.folder / "out.parquet")[-1:], scored[place : place + 1])

    # Its window is part of what is explained: the output is that of the score.
    parts = flowsieve.frame("SELECT * FROM shap((SELECT * FROM scored WHERE predicted = 'echo' ORDER BY ts LIMIT 40))")
    assert (parts.predicted == "echo").all() and len(parts) == 80

    rows.drop(columns="ts").to_parquet(flowsieve.folder / "untimed.parquet")
    assert "`ts`" in flowsieve("score", "detector", "untimed.parquet", exit=4).stderr
    flowsieve("sql", "COPY (SELECT * FROM scored) TO 'scored.parquet'")
    assert (
        "table of the lake"
        in flowsieve("sql", f"SELECT * FROM shap('scored.parquet') WHERE row_id = {scored.row_id[9]}", exit=4).stderr
    )


def test_a_new_date_is_scored_as_in_one_run(flowsieve):
    rows = echoes()
    # These end after midnight, and so in the next date's windows.
    rows["duration"] = np.where(rows.index % 50 == 0, 900.5, 0)
    flowsieve.write("all/flows.csv", rows.to_csv(index=False))
    train(flowsieve, "all", **ECHO | {"epochs": 3})
    expected = flowsieve.frame("SELECT * FROM scored ORDER BY ts")
    for name, part in (("2.csv", rows[3600:]), ("1.csv", rows[:3600])):
        flowsieve.write(f"new/{name}", part.to_csv(index=False))
        flowsieve("score", "detector", "new", "--into", "nightly")
    assert_same_verdicts(flowsieve.frame("SELECT * FROM nightly ORDER BY ts"), expected)


def test_without_times_only_file_order_makes_a_sequence(flowsieve):
    rows = echoes().drop(columns="ts")
    flowsieve.write("echoes.csv", rows.to_csv(index=False))
    assert "window of one" in str(train(flowsieve, "echoes.csv", **ECHO | {"epochs": 2})["detector"])
    assert accuracy(flowsieve) < 0.75
    assert "window of one" not in str(train(flowsieve, "echoes.csv", stage={"order": "file"}, **ECHO)["detector"])
    assert accuracy(flowsieve) > 0.93
    scored = flowsieve.frame("SELECT * FROM scored ORDER BY row_id")
    some = flowsieve.frame("SELECT * FROM predict((SELECT * FROM raw WHERE noise > 0.9)) ORDER BY row_id")
    assert_same_verdicts(some, scored[scored.noise > 0.9])

    flowsieve.write("grouped.csv", rows.sort_values("label").to_csv(index=False))
    refused = flowsieve("run", "table", "--set=data=grouped.csv", "--set=model=hyperids", "--set=detector.order=file", exit=4)
    assert "grouped by label" in refused.stderr


SWITCHES = {
    "hypergraph": "hgnn0.weight",
    "transformer": "block0_query.weight",
    "gate": "gate.weight",
    "catboost": "catboost.forest",
    "xgboost": "xgboost.forest",
    "plain_booster": "plain.forest",
    "meta_learner": "meta",
}
FOLLOWERS = {"transformer": "gate", "xgboost": "plain_booster", "stack_features": "plain_booster"}


@pytest.mark.parametrize("off", [*SWITCHES, "stack_features"])
def test_each_part_can_be_switched_off(flowsieve, flows, off):
    train(flowsieve, flows, "--until", "metrics", **{off: "false"})
    weights = Bundle(export(flowsieve)).weights
    assert {part for part, name in SWITCHES.items() if name not in weights} == {off, FOLLOWERS.get(off, off)} - {"stack_features"}
    assert accuracy(flowsieve) > 0.8


def test_the_presets_have_the_papers_sizes(flowsieve, flows):
    quick = {"epochs": 1, "catboost_rounds": 2, "xgboost_rounds": 2, "iterations": 3, "vertices": 300}
    for preset, hgnn, layers, heads in (("paper_small", [128, 64], 2, 4), ("paper", [128, 128, 128], 4, 8)):
        settings = {f"detector.settings.hyperids.{key}": value for key, value in (quick | {"preset": preset}).items()}
        flowsieve.run("table", "--until", "detector", data=flows, model="hyperids", **settings, **{"detector.train_rows": 1500})
        bundle = Bundle(export(flowsieve))
        assert [
            weight.shape[1] for name, weight in sorted(bundle.weights.items()) if name[:4] == "hgnn" and weight.ndim > 1
        ] == hgnn
        assert (
            sum(name.endswith("expand.weight") for name in bundle.weights) == layers and bundle.card["settings"]["heads"] == heads
        )
        # They stack on the fused embedding alone, and balance fully.
        assert bundle.boosters["xgboost."].num_features() == 128 and np.ptp([rows for _, rows in bundle.card["classes"]]) < 60
        assert len(bundle.card["selection"]) == 4 and bundle.card["selection"][-1]["features"] == len(bundle.card["importance"])


def presplit(**settings):
    own = ", ".join(f"{key}: {value}" for key, value in (SMALL_HYPERIDS | {"catboost": "false"} | settings).items())
    return """
stages:
  raw: { ingest: { from: in.csv } }
  flows: { sql: 'SELECT *, source_split AS split FROM raw' }
  detector: { train: { on: flows, model: hyperids, settings: { hyperids: { SETTINGS } } } }
""".replace("SETTINGS", own)


def test_only_training_rows_are_learnt_from(flowsieve):
    rows = echoes(3000).drop(columns="ts").assign(split=np.resize(["train", "train", "train", "validation", "test"], 3000))
    rows["label"] = np.where(rows["size"] > 0.98, "rare", "benign")
    flowsieve.write("p.yaml", presplit(gqpso="true", smote=0.5, undersample=1000))
    bundles = []
    for change in (0, 5):
        is_test = rows.split == "test"
        changed = rows.assign(size=rows["size"] + change * is_test, label=rows.label.mask(is_test & (change > 0), "other"))
        flowsieve.write("in.csv", changed.rename(columns={"split": "source_split"}).to_csv(index=False))
        flowsieve.run("p.yaml", "--threads", 1 + change % 2)
        bundles.append(Bundle(export(flowsieve)))
    assert bundles[0].card["classes"] == [["benign", 1000], ["rare", 500]]
    assert [feature["name"] for feature in bundles[0].card["encoder"]["features"]] == ["size"]
    assert all(
        np.array_equal(weight, bundles[1].weights[name]) for name, weight in bundles[0].weights.items() if "booster" not in name
    )


def test_selection_keeps_a_feature_that_only_a_flood_needs(flowsieve):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"size": random.random(4000), "flag": 0})
    rows["label"] = np.where(rows["size"] > 0.5, "attack", "benign")
    # One distinct row, and a sixth of the flows.
    flood = pd.DataFrame({"size": [0.25] * 1000, "flag": 1, "label": "attack"})
    rows = pd.concat([rows, flood, flood.assign(flag=0, label="benign")])
    flowsieve.write("in.csv", rows.assign(source_split=np.resize(["train", "train", "validation"], 6000)).to_csv(index=False))
    flowsieve.write("p.yaml", presplit(gqpso="true", accuracy_weight=0.95))
    flowsieve.run("p.yaml")
    assert flowsieve.json("models", "show", "detector")["features"] == ["size", "flag"]


def test_sampled_shapley_values_are_near_the_exact_ones(flowsieve):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.random((3000, 4)), columns=list("abcd"))
    rows.assign(label=np.where((rows.a > 0.5) & (rows.b + rows.c > 0.8), "attack", "benign")).to_parquet(
        flowsieve.folder / "t.parquet"
    )
    train(flowsieve, "t.parquet", catboost="false", scaling="min_max")
    bundle = Bundle(export(flowsieve))
    knots = np.array([feature["code"]["scaled"]["scale"]["knots"] for feature in bundle.card["encoder"]["features"]])
    background, row = knots[:, 0] + bundle.weights["background"] * np.ptp(knots, axis=1), np.array([0.9, 0.8, 0.7, 0.5])
    subsets = list(itertools.product([False, True], repeat=4))
    pd.DataFrame(np.vstack([np.where(known, row, background) for known in subsets]), columns=list("abcd")).to_parquet(
        flowsieve.folder / "mixed.parquet"
    )
    parts = flowsieve.frame("SELECT * FROM shap('mixed.parquet', model => 'detector')")
    outputs = parts.groupby("row_id").first()
    # With two classes, the output of one is nearly the negative of the other's.
    worth = dict(
        zip(
            subsets,
            outputs.output.where(outputs.predicted == "attack", -outputs.output).to_numpy().reshape(16, -1).mean(1),
            strict=True,
        )
    )
    exact = np.zeros(4)
    for order in itertools.permutations(range(4)):
        for step, feature in enumerate(order):
            before, after = (tuple(own in order[:end] for own in range(4)) for end in (step, step + 1))
            exact[feature] += (worth[after] - worth[before]) / 24
    np.testing.assert_allclose(parts.contribution[-4:], exact, atol=0.1 * exact.max())
    assert exact[0] > 10 * abs(exact[3])


def test_settings_that_do_not_go_together_are_mistakes(flowsieve, flows):
    for settings, message in (
        (["width=48"], "multiple of 16 times `heads`"),
        (["stride=40"], "at most `window`"),
        ([f"{part}=false" for part in ("hypergraph", "transformer", "catboost", "xgboost")], "must be on"),
    ):
        options = [f"--set=detector.settings.hyperids.{setting}" for setting in settings]
        assert message in flowsieve("check", "table", f"--set=data={flows}", "--set=model=hyperids", *options, exit=3).stderr


def test_catboost_needs_python_only_to_train(tmp_path, flows):
    flowsieve, command = Flowsieve(tmp_path), ["run", "table", f"--set=data={flows}", "--set=model=catboost"]
    command.append("--set=detector.settings.catboost.rounds=5")
    missing = {"FLOWSIEVE_PYTHON": os.devnull}
    assert "FLOWSIEVE_PYTHON" in flowsieve(*command, env=missing, exit=1).stderr
    flowsieve.write("numpy.py", "raise SystemExit('a file of the working folder was imported')")
    flowsieve(*command, env={"FLOWSIEVE_PYTHON": sys.executable})
    assert len(flowsieve("score", "detector", flows, env=missing).stdout.splitlines()) == 6001
    assert len(flowsieve.json("models", "show", "detector")["curve"]) == 5
