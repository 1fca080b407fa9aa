"""Budgets, unseen attacks, and training without labels."""

import numpy as np
import pandas as pd
import pytest
from conftest import Flowsieve, assert_same_verdicts

RATE = "SELECT avg((predicted <> 'benign')::int) FROM scored WHERE label = 'benign' AND split = '{}'"


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    folder = tmp_path_factory.mktemp("week")
    Flowsieve(folder)("simulate", "--flows", 60_000, "--attack-percent", 10, "--seed", 3, "--output", "week.parquet")
    return folder / "week.parquet"


def notes(stages):
    return "\n".join(stages["detector"]["notes"])


@pytest.mark.parametrize(("model", "rate"), [("sieve", 0.02), ("novelty", 0.01), ("xgboost", 0.005)])
def test_the_threshold_spends_the_budget_and_no_more(flowsieve, week, model, rate):
    flowsieve.run("table", data=week, model=model, **{"detector.false_alarms": rate})
    assert 0.5 * rate < flowsieve.values(RATE.format("validation"))[0] <= rate
    assert flowsieve.values(RATE.format("test"))[0] == pytest.approx(rate, rel=0.5)
    shown, rows = flowsieve.json("models", "show", "detector"), flowsieve.frame("SELECT * FROM scored")
    assert shown["false_alarms"] == rate and ((rows.predicted == "benign") == (rows.attack_score < shown["threshold"])).all()
    assert ((rows.predicted == "anomaly") == rows.novel).all() and rows.novel.any() == (model != "xgboost")


def test_a_threshold_of_novelty_moves_its_verdicts(flowsieve, flows):
    flowsieve.run("table", data=flows, model="novelty")
    expected = flowsieve.values("SELECT attack_score >= 0.3 FROM scored ORDER BY row_id")
    flowsieve.run("table", data=flows, model="novelty", **{"detector.threshold": 0.3})
    assert flowsieve.values("SELECT novel FROM scored ORDER BY row_id") == expected and 0.1 < np.mean(expected) < 0.9


def test_a_budget_of_alerts_a_day(flowsieve, week):
    flowsieve.run("table", data=week, **{"detector.alerts_per_day": 40})
    assert flowsieve.json("models", "show", "detector")["false_alarms"] == pytest.approx(40 * 7 / 60_000, rel=0.01)
    assert 10 < flowsieve.values(RATE.format("test"))[0] * 54_000 / 7 < 55
    both = flowsieve(
        "check", "table", f"--set=data={week}", "--set=detector.alerts_per_day=4", "--set=detector.threshold=0.3", exit=3
    )
    assert "only one of" in both.stderr


def test_few_validation_rows_are_joined_by_out_of_fold_scores(flowsieve, flows):
    enough = flowsieve("run", "table", f"--set=data={flows}")
    assert "out-of-fold scores make" in enough.stderr and "support a false-alarm rate" not in enough.stdout
    stages = flowsieve.run("table", data=flows, **{"detector.false_alarms": 0.00001})
    benign = flowsieve.values("SELECT count(*) FROM scored WHERE label = 'benign' AND split <> 'test'")[0]
    assert "support a false-alarm rate of" in notes(stages)
    assert flowsieve.json("models", "show", "detector")["false_alarms"] == pytest.approx(2 / benign, rel=0.1)


def test_class_weights_do_not_distort_the_scores(flowsieve, week):
    flowsieve.run("table", data=week, **{"detector.settings.sieve.class_weights": 1, "detector.context": "false"})
    rows = flowsieve.frame("SELECT * FROM scored WHERE split = 'test' AND NOT novel")
    gaps = (rows.attack_score - (rows.label != "benign")).groupby(np.ceil(rows.attack_score * 10)).sum()
    assert gaps.abs().sum() / len(rows) < 0.01


def test_an_attack_that_looks_like_no_class_is_an_anomaly_and_is_explained_by_its_distance(flowsieve, week):
    flowsieve.run("table", data=week)
    rows = pd.read_parquet(week)
    leaks = rows[(rows.label == "benign") & (rows.dst_port == 53) & (rows.state == "closed")].index[::500]
    rows.loc[leaks, ["src_bytes", "src_packets", "label"]] = [5_000_000_000, 4_000_000, "exfiltration"]
    rows.to_parquet(flowsieve.folder / "new.parquet")
    flowsieve("score", "detector", "new.parquet", "--into", "fresh")
    assert flowsieve.values("SELECT DISTINCT predicted, novel FROM fresh WHERE label = 'exfiltration'") == [("anomaly", True)]
    parts = flowsieve.frame("SELECT * FROM shap((SELECT * FROM fresh WHERE label = 'exfiltration'))")
    assert set(parts.groupby("feature").contribution.sum().nlargest(2).index) == {"src_bytes", "src_packets"}
    assert (parts.output > flowsieve.json("models", "show", "detector")["radius"] ** 2).all()

    flowsieve.run("table", data=week, **{"detector.settings.sieve.novel_as": "likeliest_attack"})
    named = flowsieve.frame("SELECT * FROM predict('new.parquet') WHERE label = 'exfiltration'")
    assert named.novel.all() and set(named.predicted) <= {"scan", "flood", "beacon", "brute_force"}


@pytest.mark.parametrize("labels", ["absent", "empty", "benign"])
def test_without_attack_labels_novelty_is_trained(flowsieve, flows, labels):
    rows = pd.read_csv(flows).query("label == 'benign'")
    rows = {"absent": rows.drop(columns="label"), "empty": rows.assign(label=None), "benign": rows}[labels]
    stages = flowsieve.run("table", data=flowsieve.write("t.csv", rows.to_csv(index=False)))
    assert "`novelty` is trained" in notes(stages) and flowsieve.values("SELECT kind FROM models") == ["novelty"]
    flowsieve("score", "detector", flows, "--into", "fresh")
    flagged = dict(flowsieve.values("SELECT label, avg((predicted = 'anomaly')::int) FROM fresh GROUP BY 1"))
    assert flagged["scan"] > 0.5 and flagged["flood"] > 0.5 and flagged["benign"] < 0.06


def test_a_prototype_of_one_hosts_attack_is_dropped(flowsieve, week):
    rows = pd.read_parquet(week).query("label == 'benign'").drop(columns="label").reset_index(drop=True)
    attack = rows.index[::100]
    rows.loc[attack, ["src_ip", "dst_ip", "dst_port", "src_bytes", "src_packets"]] = [
        "10.9.9.9",
        "198.51.100.7",
        4444,
        900_000_000,
        700_000,
    ]
    rows.to_parquet(flowsieve.folder / "t.parquet")
    recall = "SELECT avg(novel::int) FROM scored WHERE src_ip = '10.9.9.9'"
    flowsieve.run("table", data="t.parquet")
    assert flowsieve.values(recall)[0] > 0.95
    assert flowsieve.values("SELECT sum(value) FROM audit WHERE finding = 'dropped_prototype' AND subject = '10.9.9.9'")[
        0
    ] > 0.6 * len(attack)
    flowsieve.run("table", data="t.parquet", **{"detector.settings.novelty.most_dropped": 0})
    assert flowsieve.values(recall)[0] < 0.1


@pytest.mark.parametrize("model", ["sieve", "novelty"])
def test_training_ignores_file_order_threads_addresses_and_test_labels(flowsieve, flows, model):
    flowsieve.run("table", data=flows, model=model)
    expected = flowsieve.frame("SELECT * FROM scored ORDER BY row_id")
    rows = pd.read_csv(flows).assign(split=expected.split, label=expected.label.where(expected.split != "test", "other"))
    rows = rows.assign(src_ip="::ffff:" + rows.src_ip, dst_ip="::ffff:" + rows.dst_ip)[::-1]
    flowsieve.run("table", "--threads", 1, data=flowsieve.write("t.csv", rows.to_csv(index=False)), model=model)
    assert_same_verdicts(flowsieve.frame("SELECT * FROM scored ORDER BY row_id DESC"), expected)


def test_a_stage_that_calls_predict_follows_its_model(flowsieve, flows):
    flowsieve.write(
        "p.yaml",
        f"""
stages:
  verdicts: {{ sql: "SELECT predicted, model_version FROM predict(flows)" }}
  findings: {{ sql: "SELECT DISTINCT model_version FROM audit" }}
  raw: {{ ingest: {{ from: {flows} }} }}
  flows: {{ sql: "SELECT * FROM stratified_split(raw)" }}
  detector: {{ train: {{ on: flows, model: xgboost }} }}
""",
    )
    flowsieve.run("p.yaml")
    assert flowsieve.run("p.yaml")["verdicts"]["status"] == "cached"
    assert flowsieve.run("p.yaml", **{"detector.seed": 1})["verdicts"]["reasons"] == ["the model `detector` changed"]
    assert flowsieve.values("SELECT DISTINCT model_version FROM verdicts") == flowsieve.values("SELECT * FROM findings") == [2]
    assert "did you mean `detector`" in flowsieve("sql", "SELECT * FROM predict(raw, model => 'detecter')", exit=2).stderr
    assert "lacks: `dst_port`" in flowsieve("sql", "SELECT * FROM predict((SELECT * EXCLUDE (dst_port) FROM raw))", exit=4).stderr
    assert "name a model" in flowsieve("sql", "SELECT * FROM shap(raw)", exit=3).stderr

    both = "(SELECT * FROM predict(flows, model => 'detector@1') UNION ALL SELECT * FROM predict(flows, model => 'detector@3'))"
    flowsieve.run("p.yaml", **{"detector.model": "random_forest"})
    outputs = flowsieve.values(
        f"SELECT DISTINCT output FROM shap({both}) WHERE row_id = {flowsieve.values('SELECT min(row_id) FROM raw')[0]}"
    )
    assert len(outputs) == 2
