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
    assert metrics["support"] == 22_544 and metrics["accuracy"] > 0.75
    assert not {"difficulty", "attack_name"} & set(flowsieve.json("models", "show", "detector")["features"])
    flowsieve("score", "detector", data / "nsl-kdd/KDDTest+.arff.gz", "--into", "arff")
    predicted = "SELECT predicted FROM {} ORDER BY row_id"
    assert flowsieve.values(predicted.format("arff")) == flowsieve.values(predicted.format("scored WHERE split = 'test'"))
    flowsieve.run("nsl-kdd", data=data / "nsl-kdd", split="pooled")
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
