"""Sensors' logs, data sets' layouts, and layouts of the user's own."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
import yaml
from conftest import ROOT, pick

OWN = "SELECT * EXCLUDE (row_id, source_file, sensor) FROM {} ORDER BY row_id"
CONNS = [
    {"ts": 1700000000.25, "uid": "C1", "id.orig_h": "10.0.0.9", "id.orig_p": 40000, "id.resp_h": "10.0.0.1", "id.resp_p": 80,
     "proto": "tcp", "service": '"http', "duration": 1.5, "orig_bytes": 10, "resp_bytes": 20, "conn_state": "SF",
     "local_orig": True, "local_resp": False, "missed_bytes": 0, "history": "ShAD", "orig_pkts": 3, "orig_ip_bytes": 130,
     "resp_pkts": 2, "resp_ip_bytes": 100, "tunnel_parents": ["Ca", "Cb"]},
    {"ts": 1700000001, "uid": "C2", "id.orig_h": "::1", "id.orig_p": 1, "id.resp_h": "::2", "id.resp_p": 53, "proto": "udp",
     "conn_state": "S0", "tunnel_parents": []},
]  # fmt: skip


def tsv(records, path="conn"):
    def cell(value):
        if isinstance(value, list):
            return ",".join(value) or "(empty)"
        return str(value)[0] if isinstance(value, bool) else str(value)

    rows = ["\t".join(cell(record.get(name, "-")) for name in records[0]) for record in records]
    fields = "\t".join(records[0])
    return "\n".join(["#separator \\x09", f"#path\t{path}", f"#fields\t{fields}", f"#types\t{fields}", *rows, "#close\tnow\n"])


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def read(flowsieve, content, *options, table="t"):
    flowsieve("ingest", flowsieve.write(f"{table}.log", content), "--into", table, *options)
    return flowsieve.sql(OWN.format(table))


def test_zeek_tsv_and_json_give_the_same_rows(flowsieve):
    rows = read(flowsieve, tsv(CONNS))
    assert pick(rows, "ts src_ip dst_port src_bytes dst_ip_bytes service local_orig tunnel_parents") == [
        ("2023-11-14T22:13:20.250Z", "10.0.0.9", 80, 10, 100, '"http', "T", "Ca,Cb"),
        ("2023-11-14T22:13:21Z", "::1", 53, None, None, None, None, None),
    ]
    dated = [CONNS[0] | {"ts": "2023-11-14T22:13:20.25Z"}, CONNS[1] | {"ts": "2023-11-14T22:13:21Z"}]
    joined = tsv(CONNS[:1]) + tsv([CONNS[0], CONNS[1]]).replace(tsv(CONNS).splitlines()[4] + "\n", "")
    for nth, content in enumerate([lines(CONNS), lines(dated), tsv(CONNS).replace("\n", "\r\n"), joined]):
        assert read(flowsieve, content, table=f"t{nth}") == rows
    assert read(flowsieve, lines(CONNS[1:]), table="unset") == rows[1:]


def test_joined_zeek_logs_with_other_fields_are_refused(flowsieve):
    flowsieve.write("conn.log", tsv(CONNS) + tsv([dict(reversed(CONNS[0].items()))]))
    assert "conn.log, line 10: `#fields` differs" in flowsieve("ingest", "conn.log", "--into", "t", exit=4).stderr


def test_a_zeek_folder_gives_its_conn_logs_and_lists_the_rest(flowsieve):
    dns = [{name: CONNS[0][name] for name in list(CONNS[0])[:7]} | {"query": "a.example"}]
    others = {"dns.log": tsv(dns, "dns"), "dns.json": lines(dns), "conn_long.log": tsv(CONNS, "conn_long"), "stderr.log": "",
              "conn-summary.log": ">== Total\n - Connections 2\n", "hosts.csv": "ip,name\n10.0.0.1,plc\n"}  # fmt: skip
    for name, content in (others | {"conn.00:00:00-01:00:00.log.gz": gzip.compress(tsv(CONNS).encode())}).items():
        flowsieve.write(f"logs/{name}", content)
    for _ in range(2):
        report = flowsieve.json("ingest", "logs", "--into", "t")
        assert report["rows"] == 2 and {cause.split(": ")[0] for cause in report["passed_over"]} == {f"logs/{n}" for n in others}


def test_json_keys_and_types_that_come_late_lose_nothing(flowsieve):
    last = CONNS[0] | {"missed_bytes": 0.5, "geo": {"city": "Zürich\n", "tags": [1]}}
    flowsieve.write(
        "t.json", lines([CONNS[1]] * 9000) + '{"ts": 1, "uid": \n[1]\n\n' + lines([last, CONNS[1] | {"id.orig_p": "x"}])
    )
    report = flowsieve.json("ingest", "t.json", "--into", "t")
    assert (report["kept"], report["skipped"], report["rejected"]) == (9001, {"empty row": 1}, 3)
    assert flowsieve.values("SELECT missed_bytes, geo_city, geo_tags FROM t WHERE uid = 'C1'") == [(0.5, "Zürich", "[1]")]
    assert flowsieve.values("SELECT position FROM rejects ORDER BY 1") == [9001, 9002, 9005]


def eve(kind, **rest):
    ends = {"src_ip": "10.0.0.9", "src_port": 40000, "dest_ip": "10.0.0.1", "dest_port": 80, "proto": "TCP"}
    return {"timestamp": "2024-03-25T12:00:00.000000+0200", "event_type": kind} | ends | rest


FLOW = {"pkts_toserver": 3, "bytes_toclient": 90, "start": "2024-03-25T10:00:00.5+0200", "end": "2024-03-25T10:00:03+0200"}
EVE = lines([eve("dns", dns={"id": 1}), eve("flow", flow=FLOW), eve("alert", alert={"category": "Misc Attack"})])


def test_suricata_flows_and_alerts(flowsieve):
    rows = read(flowsieve, EVE)
    assert pick(rows, "ts duration protocol src_packets dst_bytes") == [("2024-03-25T08:00:00.500Z", 2.5, "tcp", 3, 90)]
    assert "dns_id" not in rows[0]
    alerts = read(flowsieve, EVE, "--layout", "suricata-alerts", table="a")
    assert pick(alerts, "ts dst_port label") == [("2024-03-25T10:00:00Z", 80, "misc_attack")]


ARGUS = "StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,TotPkts,TotBytes,SrcBytes,Label\n" + "".join(
    f"2011/08/10 09:46:59.6,1.0,{protocol},10.0.0.9,0x0303,   ->,10.0.0.1,,CON,4,276,156,flow={label}\n"
    for protocol, label in [("tcp", "From-Botnet-V42"), ("man", ""), ("udp", "From-Normal-V42"), ("udp", "Background-UDP")]
)


def test_argus(flowsieve):
    assert pick(read(flowsieve, ARGUS), "src_port dst_bytes label") == [(771, 120, label) for label in ("botnet", "benign", None)]


def test_nfdump_since_its_new_csv(flowsieve):
    text = "firstSeen,duration,proto,srcAddr,srcPort,dstAddr,dstPort,packets,bytes,flows\n"
    text += "".join(f"2024-03-25 10:00:00.120,0.5,{pr},10.0.0.9,0,10.0.0.1,{dp},2,99,1\n" for pr, dp in [(6, 80), (1, "3.10")])
    assert pick(read(flowsieve, text), "protocol dst_port src_bytes") == [("tcp", 80, 99), ("icmp", 778, 99)]


@pytest.mark.parametrize(
    ("layout", "cells", "label"),
    [
        ("unsw-nb15", {"srcip": "10.0.0.9", "attack_cat": " Backdoors "}, "backdoor"),
        ("unsw-nb15", {"srcip": "10.0.0.9", "attack_cat": "", "label": "0"}, "benign"),
        ("bot-iot", {"saddr": "10.0.0.9", "category": "DDoS"}, "ddos"),
    ],
)
def test_a_data_set_without_its_header(flowsieve, layout, cells, label):
    header = yaml.safe_load((ROOT / f"layouts/{layout}.yaml").read_text())["header"]
    row = ",".join(({"proto": "udp", "stime": "1700000000", "sbytes": "77"} | cells).get(name, "1") for name in header) + "\n"
    assert pick(read(flowsieve, row * 2), "ts src_ip src_bytes label") == [("2023-11-14T22:13:20Z", "10.0.0.9", 77, label)] * 2


DECLARED = """
header: [when, from, to, ms, out, total, kind, ticket, verdict]
columns:
  when: ts
  from: src_ip
  to: dst_ip
  ms: { name: duration, unit: milliseconds }
  out: src_bytes
  ticket: { type: text, role: identity }
  verdict: label
bytes: ip
clock: { timezone: Asia/Tokyo, dates: month-first }
skip: { kind: [heartbeat] }
derive: { dst_bytes: total - src_bytes }
"""


def firewall(rows):
    return "".join(f"01/02/2024 09:00,10.0.0.9,10.0.0.1,{n}0,{n % 2 * 50},99,flow,{n},{n % 2}\n" for n in range(1, rows))


def test_a_declared_layout_serves_ingest_and_the_model_trained_on_it(flowsieve):
    flowsieve.write("layout.yaml", DECLARED)
    rows = read(flowsieve, firewall(2) + ",,,,,,heartbeat,,\n" + firewall(2), "--layout", "layout.yaml")
    assert pick(rows, "ts duration dst_bytes ticket label") == [("2024-01-02T00:00:00Z", 0.01, 49, "1", "1")] * 2
    stages = {
        "raw": {"ingest": {"from": flowsieve.write("fw.csv", firewall(200)), "layout": yaml.safe_load(DECLARED)}},
        "flows": {"sql": "SELECT * FROM stratified_split(raw)"},
        "detector": {"train": {"on": "flows", "features": "SELECT *, coalesce(src_bytes, 0) AS sent FROM input"}},
    }
    flowsieve.run(flowsieve.write("p.yaml", json.dumps({"stages": stages}, indent=1)))
    assert "ticket" not in flowsieve.json("models", "show", "detector")["features"]
    assert [row["predicted"] for row in flowsieve.json("score", "detector", "t.log")] == ["1", "1"]


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ("zeak", "did you mean `zeek`?"),
        ("{ columns: { a: { unit: hours } } }", "`unit` cannot be `hours`"),
        ("{ columns: { alpha: src_ip, b: dst_ip } }", "t.csv: it does not have the layout: it has no column `alpha`"),
        ("{ derive: { c: a + z } }", "t.csv: deriving `c` as"),
    ],
)
def test_a_mistake_in_a_layout_is_named(flowsieve, layout, message):
    flowsieve.write("t.csv", "a,b\n1,2\n")
    flowsieve.write("p.yaml", f"stages:\n  t:\n    ingest:\n      from: t.csv\n      layout: {layout}\n")
    assert message in flowsieve("check", "p.yaml", exit=3).stderr


def test_mixed_layouts_train_on_their_shared_columns(flowsieve):
    common = {
        "flow_duration": 1,
        "flow_iat_mean": np.arange(200) / 2,
        "fwd_iat_mean": 1,
        "label": ["BENIGN", "DoS", "DoS - Attempted", "DoS"] * 50,
    }
    flowsieve.write("in/2017.csv", pd.DataFrame(common | {"Min Packet Length": [0, 9] * 100}).to_csv(index=False))
    flowsieve.write("in/2018.csv", pd.DataFrame(common | {"Pkt Len Min": [1, 8] * 100, "Protocol": 6}).to_csv(index=False))
    flowsieve.run("cicids2017", data="in", shared_with="raw")
    assert set(flowsieve.json("models", "show", "detector")["features"]) == {"flow_iat_mean", "packet_length_min"}
    assert flowsieve.values("SELECT DISTINCT label FROM scored ORDER BY 1") == ["benign", "dos"]


@pytest.mark.parametrize("whole", [tsv(CONNS * 2), lines(CONNS * 2), EVE * 2, ARGUS], ids=["tsv", "json", "eve", "argus"])
def test_damage_anywhere_in_a_log_costs_only_that_file(flowsieve, whole):
    random = np.random.default_rng(0)
    for number in range(300):
        damaged = bytearray(whole.encode())
        for place in random.integers(len(damaged), size=number % 6):
            damaged[place] = random.choice([*b'{}[]":,\\#\t\n -.9', random.integers(256)])
        flowsieve.write(f"in/{number}.log", bytes(damaged))
    process = flowsieve.start("ingest", "in", "--into", "t")
    assert "panicked" not in process.communicate()[1] and process.returncode in (0, 5)
    assert flowsieve.values("SELECT count(DISTINCT source_file) FROM t")[0] > 150


def test_a_data_sets_side_files_are_passed_over_and_an_untested_class_is_named(flowsieve):
    header = "FLOW_START_MILLISECONDS,IN_BYTES,FLOW_DURATION_MILLISECONDS,Attack\n"
    rows = [f"{1_700_000_000_000 + n},{n},1,Benign\n1700000000000,{n + 99},1,DoS\n" for n in range(50)]
    flowsieve.write("in/NF-BoT-IoT-v3.csv", header + "".join(rows))
    flowsieve.write("in/NetFlow_v3_Features.csv", "Feature,Description\nIN_BYTES,Incoming bytes\n")
    stages = flowsieve.run("bot-iot", "--until", "flows", data="in")
    assert stages["raw"]["rows"] == 100 and "`time`" in stages["flows"]["notes"][0]
    assert stages["flows"]["notes"][1].startswith("`dos` gets no test rows")
