"""The `label` stage."""

import json

import duckdb
import numpy as np
import pandas as pd
import pytest

FLOWS = """ts,src_ip,src_port,dst_ip,dst_port,protocol,duration,src_bytes
2024-03-25 09:59:00,10.0.0.9,40000,10.0.0.1,22,tcp,90,1
2024-03-25 10:05:00,10.0.0.1,40001,10.0.0.9,80,tcp,1,2
2024-03-25 10:05:00,10.0.0.9,40002,10.0.0.1,53,udp,1,3
2024-03-25 12:00:00,2001:db8::9,40003,2001:db8::1,80,tcp,5,4
2024-03-26 10:05:00,10.0.0.9,40004,10.0.0.1,22,tcp,1,5
"""
HEADER = "start,end,ip,port,protocol,label\n"
SCAN = "2024-03-25 10:00,2024-03-25 10:10,10.0.0.0/24,,tcp,Port Scan\n"
GUESS = "2024-03-25 10:00,2024-03-25 10:10,10.0.0.9,22,,brute_force\n"


def label(flowsieve, incidents, exit=0, **settings):
    """Each stage's summary, after a run from outside the pipeline's folder."""
    if not (flowsieve.folder / "p/flows.csv").exists():
        flowsieve.write("p/flows.csv", FLOWS)
    flowsieve.write("p/incidents.csv", incidents)
    stage = {"on": "raw", "incidents": "incidents.csv"} | settings
    flowsieve.write("p/p.yaml", json.dumps({"stages": {"raw": {"ingest": {"from": "flows.csv"}}, "t": {"label": stage}}}))
    return flowsieve("run", "p/p.yaml", exit=exit) if exit else flowsieve.run("p/p.yaml")


def labels(flowsieve):
    return flowsieve.values("SELECT label FROM t ORDER BY row_id")


def test_overlapping_incidents_give_one_row_a_flow_and_are_reported(flowsieve):
    notes = label(flowsieve, HEADER + SCAN + GUESS + SCAN)["t"]["notes"]
    assert flowsieve.values("SELECT label, label_source, label_conflict FROM t ORDER BY row_id")[:3] == [
        ("brute_force", "p/incidents.csv, line 3", "port_scan"),
        ("port_scan", "p/incidents.csv, line 2", None),
        (None, None, None),
    ]
    assert len(labels(flowsieve)) == 5 and "1 flows are both `brute_force` and `port_scan`" in notes[0]


def test_the_unmatched_are_benign_only_on_covered_days_and_a_late_incident_needs_no_ingest(flowsieve):
    label(flowsieve, HEADER + SCAN, unmatched="benign")
    assert labels(flowsieve) == ["port_scan", "port_scan", "benign", "benign", None]
    label(flowsieve, HEADER + SCAN, unmatched="benign", covers=["2024-03-26", "2024-03-31"])
    assert labels(flowsieve) == ["port_scan", "port_scan", None, None, "benign"]
    stages = label(flowsieve, HEADER + SCAN + "2024-03-25,2024-03-25,2001:db8::/32,70-90,any,beacon\n", unmatched="benign")
    assert labels(flowsieve) == ["port_scan", "port_scan", "benign", "beacon", None] and stages["raw"]["status"] == "cached"


@pytest.mark.parametrize(
    ("incident", "cause"),
    [
        ("2024-03-25 11:04,2024-03-25 11:06,10.0.0.9,53,,x", "1 would match if it were 1 h earlier"),
        ("2024-03-25 10:04,2024-03-25 10:06,10.0.0.7,,,x", "no flow has its address"),
        ("2024-03-25 10:04,2024-03-25 10:06,10.0.0.9,443,,x", "not its port"),
        ("2023-03-25 10:04,2023-03-25 10:06,10.0.0.9,,,x", "the flows run from 2024-03-25 09:59:00"),
    ],
)
def test_an_incident_that_matches_nothing_is_reported_with_a_cause(flowsieve, incident, cause):
    for _ in range(2):
        note = label(flowsieve, HEADER + SCAN + incident + "\n")["t"]["notes"][-1]
        assert note.startswith("p/incidents.csv, line 3: `x` matches no flow") and cause in note


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [(("10.0.0.9", "10.0.0.256"), "no address"), (("10:10", "09:00"), "ends before"), ((",22,", ",ssh,"), "no port"),
     (("2024-03-25 10:10", "soon"), "not a time"), (("brute_force", ""), "no label")],
)  # fmt: skip
def test_an_incident_that_cannot_be_read_stops_the_run(flowsieve, wrong, cause):
    error = label(flowsieve, HEADER + SCAN + GUESS.replace(*wrong) + SCAN, exit=3).stderr
    assert "incidents.csv, line 3" in error and cause in error


def test_alerts_match_by_tuple_and_time_and_yield_to_incidents(flowsieve):
    def alert(time, port, source="10.0.0.9", source_port=80, severity=1):
        ends = {"src_ip": source, "src_port": source_port, "dest_ip": "10.0.0.1", "dest_port": port, "proto": "TCP"}
        kind = {"category": f"Severity {severity}", "severity": severity}
        return json.dumps({"timestamp": f"2024-03-25T{time}+0100", "event_type": "alert", "alert": kind} | ends) + "\n"

    alerts = alert("11:05:00.5", 40001, severity=2) + alert("11:05:00.7", 40001) + alert("11:00:00", 22, source_port=40000)
    flowsieve.write("p/eve.json", alerts + alert("11:05:00", 40009))
    notes = label(flowsieve, HEADER + GUESS, alerts="eve.json")["t"]["notes"]
    assert labels(flowsieve) == ["brute_force", "severity_1", None, None, None]
    assert "eve.json, line 4" in notes[-1]


def test_a_classifier_needs_benign_rows(flowsieve):
    label(flowsieve, HEADER + SCAN + GUESS)
    flowsieve.write("q.yaml", "stages: { f: { sql: 'SELECT * FROM stratified_split(p.t)' }, detector: { train: { on: f } } }")
    assert "unmatched: benign" in flowsieve("run", "q.yaml", exit=4).stderr


def test_random_incidents_match_as_in_a_duckdb_join(flowsieve):
    random = np.random.default_rng(0)

    def hosts(count):
        return [f"10.0.0.{host}" for host in random.integers(30, size=count)]

    flows = pd.DataFrame({"ts": 1.7e9 + random.integers(200_000, size=5000), "src_ip": hosts(5000), "dst_ip": hosts(5000)})
    flows = flows.assign(duration=random.integers(300, size=5000), dst_port=random.integers(20, 23, 5000), n=range(5000))
    rules = pd.DataFrame({"start": 1.7e9 + random.integers(200_000, size=200), "ip": hosts(200), "label": range(1, 201)})
    rules = rules.assign(end=rules.start + (10 ** random.uniform(0, 5, 200)).round(), port=random.choice([21, np.nan], 200))
    flowsieve.write("p/flows.csv", flows.to_csv(index=False))
    label(flowsieve, rules.to_csv(index=False))
    joined = duckdb.sql("""SELECT n, label FROM flows, rules WHERE ip IN (src_ip, dst_ip) AND coalesce(port = dst_port, true)
                           AND ts <= "end" AND ts + duration >= start""").fetchall()
    ours = flowsieve.values("SELECT n, concat_ws(', ', label, label_conflict) FROM t WHERE label IS NOT NULL")
    assert sorted((n, int(name)) for n, names in ours for name in names.split(", ")) == sorted(joined) != []


def test_a_list_means_the_same_as_a_table_and_no_limit_is_ignored(flowsieve):
    incidents = "From,To,Attacker,Victim,Destination Port,Type\n#2024-03-26,2024-03-26,10.0.0.9,,,x\n"
    incidents += "2024-03-24,2024-03-25,10.0.0.9,10.0.0.1,22,guess\n"
    label(flowsieve, incidents)
    assert labels(flowsieve) == ["guess", None, None, None, None]
    flowsieve("ingest", "p/incidents.csv", "--into", "listed")
    flowsieve("run", "p/p.yaml", "--set", "t.incidents=listed")
    assert labels(flowsieve) == ["guess", None, None, None, None]
    flowsieve(
        "ingest", "p/incidents.csv", flowsieve.write("p/more.csv", incidents * 2 + "soon,,,,,x\n"), "--into", "listed", exit=5
    )
    assert (
        "could not be read"
        in flowsieve("run", "p/p.yaml", "--set", "t.incidents=listed", "--set", "t.unmatched=benign", exit=4).stderr
    )
    assert "`server_port` would be ignored" in label(flowsieve, incidents.replace("Destination", "Server"), exit=3).stderr
    assert "`raw` has no column `alert_severity`" in label(flowsieve, incidents, exit=3, alerts="raw").stderr
