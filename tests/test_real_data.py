"""The public data sets, in their publishers' layouts."""

import gzip

import numpy as np
import pandas as pd
import pytest

TEST_METRICS = "SELECT metric, value FROM metrics WHERE split = 'test' AND class IS NULL"


def test_the_gated_cnn_reaches_the_papers_accuracy_on_kdd99(flowsieve, data):
    flowsieve.run("kdd99", data=data / "kdd99", model="gated_cnn")
    metrics = dict(flowsieve.values(TEST_METRICS))
    assert metrics["support"] == 311_029 and metrics["accuracy"] >= 0.9214
    again = flowsieve.run("kdd99", data=data / "kdd99", model="gated_cnn")
    assert {stage["status"] for stage in again.values()} == {"cached"}

    expected = flowsieve.frame("SELECT predicted, attack_score FROM scored WHERE split = 'test' ORDER BY row_id")
    lines = gzip.decompress((data / "kdd99/corrected.gz").read_bytes()).splitlines()
    for file in (data / "kdd99/corrected.gz", flowsieve.write("cut", b"\n".join(line.rsplit(b",", 1)[0] for line in lines))):
        flowsieve("score", "detector", file, "--output", "out.parquet")
        scored = pd.read_parquet(flowsieve.folder / "out.parquet")
        assert scored.predicted.equals(expected.predicted)
        np.testing.assert_allclose(scored.attack_score, expected.attack_score, atol=1e-4)


def test_nsl_kdd_on_both_splits(flowsieve, data):
    flowsieve.run("nsl-kdd", data=data / "nsl-kdd")
    metrics = dict(flowsieve.values(TEST_METRICS))
    assert metrics["support"] == 22_544 and metrics["accuracy"] > 0.85 and metrics["binary_accuracy"] > 0.905
    assert not {"difficulty", "attack_name"} & set(flowsieve.json("models", "show", "detector")["features"])
    flowsieve("score", "detector", data / "nsl-kdd/KDDTest+.arff.gz", "--into", "arff")
    predicted = "SELECT predicted FROM {} ORDER BY row_id"
    assert flowsieve.values(predicted.format("arff")) == flowsieve.values(predicted.format("scored WHERE split = 'test'"))
    flowsieve.run("nsl-kdd", data=data / "nsl-kdd", split="pooled", model="xgboost")
    assert dict(flowsieve.values(TEST_METRICS))["accuracy"] > 0.99


@pytest.mark.parametrize(
    ("file", "separator", "sent"),
    [
        ("ton-iot/train_test_network.csv.gz", ",", "src_bytes"),
        ("cicids2017/ml79_webattacks_sample.csv.gz", ",", "Total Length of Fwd Packets"),
        ("cicids2017/ml79_sample_12k_multiclass.csv.gz", ",", "Total Length of Fwd Packets"),
        ("cicids2017/tl85_Friday-DDos_head.csv.gz", ",", "Total Length of Fwd Packets"),
        ("cicids2017-improved/DoS_Hulk_5000.csv.gz", ",", "Total Length of Fwd Packet"),
        ("cse-cic-ids2018/SQL_Injection.csv.gz", ",", "TotLen Fwd Pkts"),
        ("bot-iot/Data_exfiltration.csv.gz", ";", "sbytes"),
        ("nf-bot-iot-v2/botiot_reduced.csv.gz", ",", "IN_BYTES"),
        ("unsw-nb15/UNSW-NB15_1_head.csv.gz", ",", "sbytes"),
    ],
)
def test_a_public_table_is_read_as_pandas_reads_it(flowsieve, data, file, separator, sent):
    expected = pd.read_csv(data / file, sep=separator, encoding_errors="replace", low_memory=False).rename(columns=str.strip)
    flowsieve("ingest", data / file, "--into", "t")
    ours = flowsieve.frame("SELECT * FROM t ORDER BY row_id")
    assert ours.shape == (len(expected), expected.shape[1] + 3)
    np.testing.assert_array_equal(ours.src_bytes, expected[sent])
    assert ours.label.str.fullmatch("[a-z0-9_]+").all()


@pytest.mark.parametrize(
    ("pipeline", "folder", "split", "test_rows", "accuracy"),
    [
        ("ton-iot", "ton-iot", "stratified", 38_095, 0.988),
        ("cicids2017", "cicids2017-improved", "time", 8_690, 0.95),
        ("cicids2017", "cicids2017", "stratified", None, 0.95),
        ("cicids2017", "cse-cic-ids2018", "stratified", None, 0.95),
        ("bot-iot", "nf-bot-iot-v2", "stratified", 55_756, 0.994),
        ("bot-iot", "bot-iot", "stratified", None, 0.9),
        ("bot-iot", "bot-iot/Data_exfiltration.csv.gz", "time", 29, 0.7),
    ],
)
def test_a_data_sets_pipeline_takes_its_layouts_and_names_its_split(
    flowsieve, data, pipeline, folder, split, test_rows, accuracy
):
    stages = flowsieve.run(pipeline, data=data / folder)
    metrics = dict(flowsieve.values(TEST_METRICS))
    assert f"the split is `{split}`" in stages["flows"]["notes"][0] and stages["scored"]["rows"] == stages["raw"]["rows"]
    assert metrics["accuracy"] > accuracy and (test_rows is None or metrics["support"] == pytest.approx(test_rows, abs=10))


def test_a_model_of_ton_iot_scores_zeek_logs_on_their_shared_columns(flowsieve, data):
    flowsieve.run("ton-iot", data=data / "ton-iot", shared_with="zeek")
    assert len(flowsieve.json("score", "detector", data / "zeek")) == 1814
    log = gzip.decompress(next((data / "iot-23").iterdir()).read_bytes())
    zeros = flowsieve.write("zeros.log", log.replace(b"\t-\t-\t-\tS0", b"\t0\t0\t0\tS0"))
    unset, zero = (pd.DataFrame(flowsieve.json("score", "detector", file)) for file in (data / "iot-23", zeros))
    assert unset.duration.count() < zero.duration.count() and unset.attack_score.equals(zero.attack_score)
    assert "`src_bytes` is frame bytes here" in flowsieve("score", "detector", data / "suricata", exit=4).stderr


def test_a_model_of_the_improved_cicids2017_scores_a_capture(flowsieve, data):
    flowsieve.run("cicids2017", data=data / "cicids2017-improved")
    verdicts = pd.DataFrame(flowsieve.json("score", "detector", data / "pcap-misc/synscan.pcapng")).predicted
    assert verdicts.str.contains("portscan").mean() > 0.9


def with_times(pipeline, data):
    """Real rows, put into a layout that the data folder lacks, and the first one's time in UTC."""
    if pipeline == "ton-iot":
        rows = pd.read_csv(data / "ton-iot/train_test_network.csv.gz", encoding="utf-8-sig", dtype=str)[::100]
        rows.insert(0, "ts", 1_556_000_000 + np.arange(len(rows)))
        return rows.to_csv(index=False), "2019-04-23T06:13:20Z"
    if pipeline == "bot-iot":
        rows = pd.read_csv(data / "bot-iot/Data_exfiltration.csv.gz", sep=";").drop(columns=["dir", "srcid", "record"])
        rows = rows.assign(stime=1_528_000_000 + rows.index, flgs_number=1, proto_number=1, TnBPSrcIP=rows.bytes)
        return rows.fillna({"sport": -1, "dport": -1}).to_csv(index_label="pkSeqID"), "2018-06-03T04:26:40Z"
    rows = pd.read_csv(data / "cse-cic-ids2018/Brute_Force-XSS.csv.gz", dtype=str)
    rows.insert(2, "Timestamp", pd.date_range("2018-03-01 01:00", periods=len(rows), freq="s").strftime("%d/%m/%Y %I:%M:%S"))
    return rows[:300].to_csv(index=False) + rows[300:].to_csv(index=False), "2018-03-01T17:00:00Z"


@pytest.mark.parametrize("pipeline", ["ton-iot", "bot-iot", "cicids2017"])
def test_a_layout_with_times_tests_on_the_last_of_each_class(flowsieve, data, pipeline):
    content, first = with_times(pipeline, data)
    assert flowsieve.run(pipeline, data=flowsieve.write("t.csv", content))["raw"]["ingest"]["rejected"] == 0
    assert flowsieve.values("SELECT min(ts) FROM scored") == [first]
    is_later = "min(ts) FILTER (WHERE split = 'test') > max(ts) FILTER (WHERE split <> 'test')"
    assert set(flowsieve.values(f"SELECT {is_later} FROM scored GROUP BY label")) == {True}
    features = set(flowsieve.json("models", "show", "detector")["features"])
    assert not features & {"ts", "ltime", "pkseqid", "seq", "source_label", "attack", "subcategory"}
