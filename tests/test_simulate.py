"""The simulated traffic has the properties that the demo relies on."""

import pandas as pd


def test_the_demo_says_that_it_is_simulated_and_is_not_trivial(flowsieve):
    assert "simulated" in flowsieve("run", "demo").stdout
    f1 = dict(flowsieve.values("SELECT class, value FROM metrics WHERE split = 'test' AND metric = 'f1'"))
    assert set(f1) - {"anomaly"} == {"benign", "scan", "flood", "brute_force", "beacon"}
    assert all(0.9 < f1[name] < 1 for name in ("benign", "scan", "brute_force", "beacon")) and f1["flood"] > 0.9


def test_flows_have_a_daily_rhythm_hubs_and_regular_beacons(flowsieve):
    flowsieve("simulate", "--flows", 100_000, "--devices", 500, "--output", "s.parquet")
    flows = pd.read_parquet(flowsieve.folder / "s.parquet")
    assert len(flows) == 100_000 and flows.ts.is_monotonic_increasing and (flows.label != "benign").sum() == 8000
    benign = flows[flows.label == "benign"]
    by_hour = benign.ts.dt.hour.value_counts()
    assert by_hour[15] > 2 * by_hour[3]
    degree = benign[benign.dst_ip.isin(benign.src_ip)].groupby("dst_ip").src_ip.nunique()
    assert degree.max() > 8 * degree.median()
    gaps = flows[flows.label == "beacon"].groupby(["src_ip", "dst_ip"]).ts.diff().dt.total_seconds()
    assert gaps.std() < 0.2 * gaps.mean()


def test_a_seed_fixes_the_flows(flowsieve):
    first, again, other = (flowsieve("simulate", "--flows", 50, "--seed", seed).stdout for seed in (1, 1, 2))
    assert first == again != other


def test_the_captures_hold_the_same_flows_and_the_incidents_label_them(flowsieve):
    flowsieve("simulate", "--flows", 5000, "--days", 2, "--output", "truth.parquet")
    assert flowsieve.json("simulate", "--flows", 5000, "--days", 2, "--captures", "site")["files"] >= 8
    flowsieve.run("demo", "--until", "labelled", data="site")
    same = (
        "SELECT ts, src_ip, src_port, dst_ip, dst_port, protocol, duration, src_packets, dst_packets, src_bytes, dst_bytes, label"
    )
    truth, ours = (flowsieve.frame(f"{same} FROM {table} ORDER BY ts, src_port") for table in ("'truth.parquet'", "labelled"))
    pd.testing.assert_frame_equal(ours.drop(columns="label"), truth.drop(columns="label"))
    # An incident also catches the few harmless flows that its hosts make at that time.
    assert (ours.label == truth.label)[truth.label != "benign"].mean() > 0.99 and (ours.label == truth.label).mean() > 0.995
    assert "not empty" in flowsieve("simulate", "--captures", "site", exit=2).stderr


def test_the_demo_also_takes_a_table_of_flows(flowsieve, flows):
    assert flowsieve.run("demo", "--until", "flows", data=flows)["flows"]["rows"] == 6000
    assert flowsieve.values("SELECT count(DISTINCT label) FROM flows") == [5]
