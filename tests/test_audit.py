"""The reasons to distrust a good score."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, f1_score

FINDINGS = "SELECT subject, finding, action FROM audit WHERE subject IS NOT NULL"
PIPELINE = """
stages:
  raw: { ingest: { from: FLOWS } }
  sampled: { sql: "SELECT * FROM raw" }
  flows: { sql: "SELECT * FROM stratified_split(sampled)" }
  detector: { train: { on: flows, model: xgboost } }
"""


def train(flowsieve, rows, **params):
    stages = flowsieve.run("table", data=flowsieve.write("t.csv", rows.to_csv(index=False)), model="xgboost", **params)
    findings = {subject: (finding, action) for subject, finding, action in flowsieve.values(FINDINGS)}
    return findings, set(flowsieve.json("models", "show", "detector")["features"]), "\n".join(stages["detector"]["notes"])


@pytest.mark.parametrize("shuffled", [False, True])
def test_row_numbers_and_copies_of_the_label_are_left_out_under_any_name(flowsieve, flows, shuffled):
    rows, random = pd.read_csv(flows).sort_values("label", ignore_index=True), np.random.default_rng(0)
    is_attack = rows.label != "benign"
    copies = {
        "q1": rows.label.factorize()[0],
        "q2": is_attack.astype(int),
        "q3": rows.label.str.upper(),
        "q4": (rows.label + rows.dst_port.astype(str)).where(is_attack),
        "q5": is_attack ^ (random.random(len(rows)) < 0.002),
    }
    honest = {"loud": is_attack * 10 + random.random(len(rows)), "retries": is_attack * random.integers(1, 6, len(rows))}
    noise = {"wide": random.integers(0, 10**9, len(rows)), "narrow": random.integers(0, 2 * len(rows), len(rows))}
    rows = rows.assign(ticket=1000 + 3 * rows.index, **copies, **honest, **noise)
    findings, features, notes = train(flowsieve, rows.sample(frac=1, random_state=0) if shuffled else rows)
    assert findings == {
        "ticket": ("row_number", "left_out"),
        **dict.fromkeys(copies, ("label_copy", "left_out")),
        **dict.fromkeys(honest, ("gives_label_away", "warned")),
        **({} if shuffled else {"row_id": ("grouped_by_label", "warned")}),
    }
    assert not features & {"ticket", *copies} and features >= {*honest, *noise} and "`q1` copies the label" in notes
    flowsieve("score", "detector", flowsieve.write("new.csv", rows.drop(columns=["ticket", *copies]).to_csv(index=False)))
    assert {"q2", "ticket"} <= train(flowsieve, rows, **{"detector.keep": "[q2, ticket]"})[1]


def test_a_clean_table_has_no_findings_and_files_by_label_do(flowsieve, flows):
    rows = pd.read_csv(flows)
    assert train(flowsieve, rows)[0] == {}
    for label, part in rows.groupby("label"):
        flowsieve.write(f"in/{label}.csv", part.to_csv(index=False))
    flowsieve.run("table", data="in", model="xgboost")
    assert flowsieve.values(FINDINGS) == [("source_file", "grouped_by_label", "warned")]
    assert flowsieve.values("SELECT DISTINCT model_name, model_version FROM table.audit") == [("table.detector", 2)]


def test_repeated_test_rows_and_missing_classes_are_reported(flowsieve, flows):
    rows = pd.read_csv(flows).assign(
        split=np.random.default_rng(0).choice(["train", "validation", "test"], 6000, p=[0.6, 0.1, 0.3])
    )
    rows.loc[rows.label == "beacon", "split"] = "test"
    findings, features, notes = train(flowsieve, rows)
    assert findings == {"beacon": ("missing_class", "warned")} and "the split `train` has no rows of beacon" in notes

    scored = flowsieve.frame("SELECT * FROM scored")
    keys = pd.util.hash_pandas_object(scored[sorted(features)], index=False)
    new = scored[(scored.split == "test") & ~keys.isin(keys[scored.split == "train"])]
    share = flowsieve.values("SELECT value FROM audit WHERE finding = 'repeated_test_rows'")
    assert share == [pytest.approx(1 - len(new) / (scored.split == "test").sum())] and share[0] > 0.01
    metrics = dict(flowsieve.values("SELECT metric, value FROM metrics WHERE split = 'test' AND class IS NULL"))
    expected = [len(new), accuracy_score(new.label, new.predicted), f1_score(new.label, new.predicted, average="macro")]
    assert [metrics[f"unrepeated_{name}"] for name in ("support", "accuracy", "macro_f1")] == pytest.approx(expected)


@pytest.mark.parametrize(
    "balanced", ["SELECT * FROM undersample(raw, rows => 100)", "SELECT * EXCLUDE (synthetic, parent_id) FROM smote(raw)"]
)
def test_balancing_before_the_split_is_an_error(flowsieve, flows, balanced):
    flowsieve.write("p.yaml", PIPELINE.replace("FLOWS", str(flows)))
    assert "split first" in flowsieve("run", "p.yaml", f"--set=sampled.query={balanced}", exit=3).stderr


def test_smote_may_not_see_held_out_rows(flowsieve, flows):
    flowsieve.write("p.yaml", PIPELINE.replace("FLOWS", str(flows)))
    assert (
        "held-out rows"
        in flowsieve("run", "p.yaml", "--set=flows.query=SELECT * FROM smote(stratified_split(raw))", exit=3).stderr
    )
