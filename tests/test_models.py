"""Training, bundles and features, and the metrics against scikit-learn."""

import io

import numpy as np
import pandas as pd
import pytest
from conftest import QUICK, Flowsieve, assert_same_verdicts
from sklearn import metrics
from sklearn.ensemble import RandomForestClassifier

PIPELINE = """
stages:
  raw: { ingest: { from: FLOWS } }
  flows: { sql: "SELECT * FROM stratified_split(raw)" }
  detector: { train: { on: flows, model: xgboost } }
  scored: { score: { on: flows, model: detector } }
"""


@pytest.fixture(scope="module", params=["gated_cnn", "xgboost", "random_forest"])
def trained(request, tmp_path_factory, flows):
    flowsieve = Flowsieve(tmp_path_factory.mktemp(request.param))
    flowsieve.run("table", data=flows, model=request.param, **QUICK)
    flowsieve.kind, flowsieve.scored = request.param, flowsieve.frame("SELECT * FROM scored ORDER BY row_id")
    return flowsieve


def score(flowsieve, rows, *options, model="detector"):
    rows.to_csv(flowsieve.folder / "new.csv", index=False)
    return pd.read_csv(io.StringIO(flowsieve("score", model, "new.csv", *options).stdout))


def test_it_learns_about_as_well_as_scikit_learns_forest(trained):
    rows, features = trained.scored, trained.json("models", "show", "detector")["features"]
    assert not {"ts", "src_ip", "dst_ip", "src_port", "row_id", "label", "split"} & set(features)
    x, train, test = pd.get_dummies(rows[features]), rows.split == "train", rows.split == "test"
    peer = RandomForestClassifier(random_state=0).fit(x[train], rows.label[train]).score(x[test], rows.label[test])
    assert (rows.predicted == rows.label)[test].mean() > peer - (0.1 if trained.kind == "gated_cnn" else 0.02)
    assert ((rows.predicted == "benign") == (rows.attack_score < 0.5)).all()


def test_a_raw_file_scores_as_in_the_pipeline_whatever_its_order_and_labels(trained, flows):
    rows = pd.read_csv(flows).sample(700, random_state=0)
    changed = rows.drop(columns="label").assign(src_ip="192.0.2.1", state=rows.state.str.title()).iloc[:, ::-1]
    assert_same_verdicts(score(trained, changed, "--threads", 1), trained.scored.iloc[rows.index])


def test_an_exported_model_needs_no_lake(trained, flowsieve, flows):
    trained("models", "export", "detector@1", flowsieve.folder / "m.safetensors")
    assert_same_verdicts(score(flowsieve, pd.read_csv(flows), model="m.safetensors"), trained.scored)
    assert not (flowsieve.folder / "lake").exists()
    whole = (flowsieve.folder / "m.safetensors").read_bytes()
    newer = whole.replace(b'"format_version":"1"', b'"format_version":"9"')
    for content, cause in [(whole[:-9], "not a whole"), (whole[:-2] + b"\x07\x07", "checksum"), (newer, "upgrade")]:
        assert cause in flowsieve("score", flowsieve.write("bad", content), flows, exit=4).stderr


def test_extreme_missing_and_unseen_values_get_finite_scores(trained, flows):
    rows = pd.read_csv(flows, nrows=4).assign(
        src_bytes=[2.75e27, -5, None, 1e300], state=["new", None, "closed", "new"], label=["worm", None, "benign", "scan"]
    )
    assert score(trained, rows).attack_score.between(0, 1).all()
    assert "left unseen or renamed: worm" in trained("score", "detector", "new.csv").stderr


def test_training_ignores_file_order_threads_and_test_labels(trained, flowsieve):
    rows = trained.scored.iloc[:, : trained.scored.columns.get_loc("predicted")].drop(columns=["row_id", "source_file", "sensor"])
    rows["label"] = rows.label.where(rows.split != "test", "other")
    rows[::-1].to_parquet(flowsieve.folder / "t.parquet", index=False)
    flowsieve.run("table", "--threads", 1, data="t.parquet", model=trained.kind, **QUICK)
    assert_same_verdicts(flowsieve.frame("SELECT * FROM scored ORDER BY row_id DESC"), trained.scored)
    assert flowsieve.values("SELECT class, split FROM metrics WHERE metric = 'unseen'") == [("other", "test")]


def test_metrics_are_scikit_learns(trained):
    table = trained.frame("SELECT * FROM metrics")
    assert set(table.split) == {"train", "validation", "test"}
    for split, rows in trained.scored.groupby("split"):
        y, predicted, is_attack, flagged = rows.label, rows.predicted, rows.label != "benign", rows.predicted != "benign"
        bins = (rows.confidence - (y == predicted)).groupby(np.ceil(rows.confidence * 15))
        expected = {
            "support": len(rows),
            "accuracy": metrics.accuracy_score(y, predicted),
            "mcc": metrics.matthews_corrcoef(y, predicted),
            "binary_accuracy": metrics.accuracy_score(is_attack, flagged),
            "detection_rate": metrics.recall_score(is_attack, flagged),
            "specificity": metrics.recall_score(~is_attack, ~flagged),
            "false_positive_rate": 1 - metrics.recall_score(~is_attack, ~flagged),
            "roc_auc": metrics.roc_auc_score(is_attack, rows.attack_score),
            "pr_auc": metrics.average_precision_score(is_attack, rows.attack_score),
            "ece": bins.sum().abs().sum() / len(rows),
        }
        for average in ("macro", "weighted"):
            scores = metrics.precision_recall_fscore_support(y, predicted, average=average, zero_division=0)
            expected |= {f"{average}_{name}": value for name, value in zip(("precision", "recall", "f1"), scores, strict=False)}
        ours = table[(table.split == split) & ~table.metric.str.startswith("unrepeated_")]
        assert ours[ours["class"].isna()].set_index("metric").value.to_dict() == pytest.approx(expected, abs=1e-9)

        by_class = ours[ours["class"].notna() & ours.predicted.isna()].pivot(index="class", columns="metric", values="value")
        scores = metrics.precision_recall_fscore_support(y, predicted, zero_division=0)
        np.testing.assert_allclose(by_class[["precision", "recall", "f1", "support"]].T, scores)
        negatives = metrics.multilabel_confusion_matrix(y, predicted)[:, 0]
        np.testing.assert_allclose(by_class[["specificity", "false_positive_rate"]], negatives / negatives.sum(1, keepdims=True))
        confusion = ours[ours.metric == "confusion"].pivot(index="class", columns="predicted", values="value")
        confusion = confusion.reindex(columns=confusion.index).fillna(0)
        np.testing.assert_array_equal(confusion, metrics.confusion_matrix(y, predicted))


@pytest.mark.parametrize(("setting", "width"), [("preset=paper", 128), ("width=8", 8), ("square=true", 16)])
def test_the_gated_cnn_pads_or_cuts_its_input(flowsieve, flows, setting, width):
    settings = [f"--set=detector.settings.gated_cnn.{one}" for one in (setting, "epochs=1")]
    flowsieve.run("table", *settings, data=flows, model="gated_cnn")
    assert flowsieve.json("models", "show", "detector")["width"] == width


def test_the_papers_dropout_does_not_throw_scoring_off(flowsieve, flows):
    flowsieve.run("table", data=flows, model="gated_cnn", **QUICK, **{"detector.settings.gated_cnn.dropout": "[0.6, 0.5, 0.4]"})
    last = flowsieve.json("models", "show", "detector")["curve"][-1]
    assert last["validation"] < 1.2 * last["training"]


def test_rows_beyond_memory_spill_for_networks_and_are_sampled_for_trees(flowsieve):
    flowsieve("simulate", "--flows", 400_000, "--attack-percent", 40, "--output", "big.parquet")
    small = {"data": "big.parquet", "detector.settings.gated_cnn.epochs": 1, "detector.settings.xgboost.rounds": 3}
    network = flowsieve.run("table", "--memory", "64MiB", model="gated_cnn", **small)["detector"]
    assert network["rows"] > 64 * 2**20 / 8 / 4 / flowsieve.json("models", "show", "detector")["width"]
    assert flowsieve.values("SELECT value FROM metrics WHERE split = 'test' AND metric = 'accuracy'")[0] > 0.8
    trees = flowsieve.run("table", "--memory", "64MiB", model="xgboost", **small, **{"detector.train_rows": 5000})["detector"]
    assert trees["rows"] <= 5000 and "stratified sample" in trees["notes"][0]


def test_a_features_query_travels_with_the_model(flowsieve, flows):
    flowsieve.write("p.yaml", PIPELINE.replace("FLOWS", str(flows)))
    flowsieve.write("f.sql", "SELECT src_bytes / src_packets AS size, dst_port, src_ip AS host FROM input")
    flowsieve.run("p.yaml", **{"detector.features": "f.sql"})
    assert flowsieve.json("models", "show", "detector")["features"] == ["size", "dst_port"]
    rows = pd.read_csv(flows)[["src_bytes", "src_packets", "dst_port"]]
    assert_same_verdicts(score(flowsieve, rows), flowsieve.frame("SELECT * FROM scored ORDER BY row_id"))
    rows.drop(columns="src_packets").to_csv(flowsieve.folder / "less.csv", index=False)
    assert "lacks: `src_packets`" in flowsieve("score", "detector", "new.csv", "less.csv", exit=4).stderr
    for query, cause in [
        ("SELECT length(label) AS n FROM input", "made of a label"),
        ("SELECT * FROM input WHERE duration > 1", "one row"),
        ("SELECT lag(duration) OVER () AS n FROM input", "one row"),
        ("SELECT * FROM raw", "no table"),
    ]:
        assert cause in flowsieve("check", "p.yaml", "--set", f"detector.features={query}", exit=3).stderr


def test_a_column_that_raw_files_measure_otherwise_is_refused(flowsieve, flows):
    rows = pd.read_csv(flows)
    rows.assign(conn_state="S0", src_ip_bytes=0, src_pkts=0).to_csv(flowsieve.folder / "payload.csv", index=False)
    rows.assign(flow_duration_milliseconds=0, in_bytes=0).to_csv(flowsieve.folder / "ip.csv", index=False)
    flowsieve.write("p.yaml", PIPELINE.replace("FLOWS", "payload.csv"))
    flowsieve.run("p.yaml")
    assert "`src_bytes` is IP bytes here" in flowsieve("score", "detector", "ip.csv", exit=4).stderr
    flowsieve.run("p.yaml", **{"flows.query": "SELECT * REPLACE (duration * 2 AS duration) FROM stratified_split(raw)"})
    assert "`duration` was computed in a SQL stage" in flowsieve("score", "detector", "payload.csv", exit=4).stderr


def test_test_rows_cannot_be_trained_on(flowsieve, flows):
    flowsieve.write("p.yaml", PIPELINE.replace("FLOWS", str(flows)))
    assert "must not be trained on" in flowsieve("run", "p.yaml", "--set", "detector.targets=flows", exit=4).stderr
    assert "must not be trained on" in flowsieve("run", "p.yaml", "--set", "detector.targets=raw", exit=4).stderr
    assert "split first" in flowsieve("check", "p.yaml", "--set=flows.query=FROM stratified_split(smote(raw))", exit=3).stderr


def test_a_file_may_lack_only_what_a_training_file_lacked(flowsieve, flows):
    rows = pd.read_csv(flows)
    flowsieve.write("in/whole.csv", rows[:3000].to_csv(index=False))
    flowsieve.run("table", data="in")
    flowsieve.write("in/less.csv", rows[3000:].drop(columns="duration").to_csv(index=False))
    flowsieve.write("p.yaml", "stages: {raw: {ingest: {from: in}}, scored: {score: {on: raw, model: table.detector}}}")
    assert "less.csv: the model needs the column `duration`" in flowsieve("run", "p.yaml", exit=4).stderr
    flowsieve.run("table", data="in", model="xgboost")
    expected = flowsieve.frame("SELECT * FROM table.scored WHERE source_file = 'in/less.csv' ORDER BY row_id")
    assert_same_verdicts(score(flowsieve, rows[3000:].drop(columns="duration")), expected)
    assert "one of the files to score" in flowsieve("score", "detector", "new.csv", "-o", "new.csv", exit=2).stderr


def test_an_index_an_address_and_a_second_label_are_no_features(flowsieve, flows):
    rows = pd.read_csv(flows).sort_values("label", ignore_index=True).sample(frac=1, random_state=0)
    rows.assign(Peer=rows.src_ip, Label_encoded=rows.label.factorize()[0]).to_parquet(flowsieve.folder / "t.parquet")
    flowsieve.run("table", data="t.parquet", model="xgboost")
    assert set(flowsieve.json("models", "show", "detector")["features"]) < set(rows.columns)


def test_a_table_with_its_own_names_for_the_label_and_for_benign(flowsieve, flows):
    rows = pd.read_csv(flows)
    rows = rows.assign(Verdict=rows.label.replace("benign", "OK"), label=(rows.label != "benign").astype(int))
    rows.to_csv(flowsieve.folder / "own.csv", index=False)
    assert "setting `benign`" in flowsieve("run", "table", "--set=data=own.csv", "--set=label=Verdict", exit=4).stderr
    flowsieve.run("table", data="own.csv", label="Verdict", benign="OK")
    assert not {"verdict", "source_label"} & set(flowsieve.json("models", "show", "detector")["features"])
    assert (score(flowsieve, rows).label == pd.read_csv(flows).label).all()
    for _ in range(2):
        assert flowsieve.json("score", "detector", "new.csv", "--into", "fresh")["rows"] == len(rows)
    assert flowsieve.values("SELECT DISTINCT split, model_version FROM fresh") == [(None, 1)]
