"""Real captures and logs, against their publishers' counts and tshark."""

import gzip
import json
import re
import subprocess

import pandas as pd
import pytest
from conftest import program


def test_every_capture_is_accounted_for(flowsieve, data):
    for nth, known in enumerate(pd.read_csv(data / "captures.tsv", sep="\t").itertuples()):
        report = flowsieve.json("ingest", data / known.file, "--into", f"t{nth}")
        ((packets, tcp),) = flowsieve.values(
            f"SELECT sum(src_packets + dst_packets), count(*) FILTER (WHERE protocol = 'tcp') FROM t{nth}"
        )
        assert (packets + report["rejected"], sum(report["skipped"].values())) == (
            known.ip_packets,
            known.packets - known.ip_packets,
        )
        assert abs(tcp - known.tcp_connections) <= 1, known.file


def test_every_table_and_log_has_the_records_that_the_readme_lists(flowsieve, data):
    listed = 0
    for section in (data / "README.md").read_text().split("\n## ")[1:]:
        folder = section.split("/\n")[0]
        for name, records in re.findall(r"^\| `(.+\.gz)` \| ([\d,]+) \|", section, re.MULTILINE):
            listed += 1
            report = flowsieve.json("ingest", data / folder / name, "--into", f"t{listed}")
            events = sum(count for kind, count in report["skipped"].items() if kind.startswith("event_type"))
            assert (report["kept"] + events, report["rejected"]) == (int(records.replace(",", "")), 0), name
    assert listed > 40


@pytest.mark.parametrize(
    "name", ["web-browsing.pcapng", "sll2-tcp.pcap", "rawip-tun0.pcap", "ssh-bruteforce.pcap", "ipv6-snmp.pcap", "vlan-icmp.pcap"]
)
def test_flows_equal_tsharks_packets(flowsieve, data, name):
    fields = ["communityid", "tcp.len", "tcp.flags.push", "frame.protocols"]
    command = [program("tshark"), "--enable-protocol", "communityid", "-r", data / "pcap-misc" / name, "-T", "json"]
    printed = subprocess.run([*command, *(part for field in fields for part in ("-e", field))], check=True, capture_output=True)
    packets = pd.DataFrame(
        {key: values[0] for key, values in row["_source"]["layers"].items()} for row in json.loads(printed.stdout)
    )
    flowsieve("ingest", data / "pcap-misc" / name, "--into", "t")
    ours = flowsieve.frame("SELECT * FROM t").set_index("community_id")
    assert (ours.src_packets + ours.dst_packets).groupby(level=0).sum().to_dict() == packets.communityid.value_counts().to_dict()
    if "tcp.len" in packets:
        tcp, theirs = ours[ours.protocol == "tcp"], packets.dropna(subset="tcp.len").set_index("communityid")
        assert (tcp.src_bytes + tcp.dst_bytes).groupby(level=0).sum().equals(theirs["tcp.len"].astype(int).groupby(level=0).sum())
        assert tcp.psh_flag_count.sum() == theirs["tcp.flags.push"].isin(["1", "True"]).sum()


def test_westermo_is_labelled_by_its_incidents(flowsieve, data):
    stages = {"raw": {"ingest": {"from": str(data / "westermo")}}}
    stages["t"] = {"label": {"on": "raw", "incidents": str(data / "westermo/incidents.csv")}}
    flowsieve.run(flowsieve.write("p.yaml", json.dumps({"stages": stages})))
    counts = dict(flowsieve.values("SELECT label, count(*) FROM t WHERE protocol = 'tcp' GROUP BY 1"))
    assert counts == {"scan": 15_074, "brute_force": 551, None: 3}


def test_suricatas_alerts_label_the_flows_that_it_says_alerted(flowsieve, data):
    stages = {
        "raw": {"ingest": {"from": str(data / "suricata")}},
        "t": {"label": {"on": "raw", "alerts": str(data / "suricata")}},
    }
    flowsieve.run(flowsieve.write("p.yaml", json.dumps({"stages": stages})))
    events = [json.loads(line) for line in gzip.open(data / "suricata/eve.json.gz")]
    ids = [{event["flow_id"] for event in events if event["event_type"] == kind} for kind in ("flow", "alert")]
    assert set(flowsieve.values("SELECT flow_id FROM t WHERE label IS NOT NULL")) == ids[0] & ids[1] != set()


def test_iot_23_has_its_detailed_labels(flowsieve, data):
    flowsieve("ingest", data / "iot-23", "--into", "t")
    counts = dict(flowsieve.values("SELECT label, count(*) FROM t GROUP BY 1"))
    assert counts == {"benign": 1923, "c_c": 6706, "ddos": 14_394, "partofahorizontalportscan": 122}
