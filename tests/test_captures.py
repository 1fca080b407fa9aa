"""Packets to flows."""

import gzip
import re
import struct

import numpy as np
import pytest
from conftest import ROOT, pick
from packets import ACK, CLIENT, FIN, LINKS, PSH, RST, SERVER, SYN, connection, ip, pcap, pcapng, tcp, udp, udp_segment

OWN = "SELECT * EXCLUDE (row_id, source_file, sensor, vlan) FROM {} ORDER BY ts, src_ip, src_port"
PACKETS = "SELECT src_ip, src_packets, dst_packets FROM t ORDER BY ts"
CLIENT6, SERVER6 = ("2001:db8::9", 40000), ("2001:db8::1", 80)


def meter(flowsieve, content, *options, table="t"):
    name = flowsieve.write(f"{table}.pcap", content if isinstance(content, bytes) else pcap(content))
    flowsieve("ingest", name, "--into", table, *options)
    return flowsieve.sql(OWN.format(table))


TWO = connection() + connection(CLIENT6, SERVER6, start=1)
SPELLINGS = {link: pcap(TWO, link) for link in LINKS} | {
    "big-endian": pcap(TWO, order=">"),
    "nanoseconds": pcap(TWO, digits=9),
    "snapped": pcap(TWO, snap=74),
    "gzip": gzip.compress(pcap(TWO)),
    "pcapng named pcap": pcapng(TWO),
    "big-endian pcapng": pcapng(TWO, ">"),
    "two pcapng sections": pcapng(TWO[:5]) + pcapng(TWO[5:], ">"),
    "out of order": pcap([TWO[nth ^ 1] for nth in range(20)]),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_connection_is_one_flow(flowsieve, spelling):
    flows = meter(flowsieve, SPELLINGS[spelling])
    assert pick(flows, "ts src_ip dst_ip src_ip_bytes") == [
        ("2023-11-14T22:13:20Z", "10.0.0.9", "10.0.0.1", 280),
        ("2023-11-14T22:13:21Z", "2001:db8::9", "2001:db8::1", 400),
    ]
    names = "src_port dst_port protocol duration src_packets dst_packets src_bytes dst_bytes fwd_psh_flags conn_state"
    assert pick(flows, names + " flow_iat_max") == [(40000, 80, "tcp", 0.09, 6, 4, 40, 500, 2, "SF", 10_000)] * 2


def test_where_flows_begin_and_end(flowsieve):
    def at(port):
        return (CLIENT[0], port)

    packets = connection(at(1))[:3] + connection(at(2)) + connection(at(2), start=1) + connection(at(3))[1:]
    packets += [(0, tcp(at(4), SERVER, SYN)), (1, tcp(at(4), SERVER, SYN)), (2, tcp(at(4), SERVER, SYN, sequence=7))]
    packets += [(0, tcp(at(5), SERVER, SYN)), (0.1, tcp(SERVER, at(5), RST | ACK)), (0, udp(at(6), SERVER))]
    packets += [(121, udp(at(6), SERVER)), (0, udp(at(7), SERVER))] + [(100 * n, udp(SERVER, at(7))) for n in range(1, 21)]
    meter(flowsieve, sorted(packets, key=lambda packet: packet[0]))
    assert flowsieve.values("SELECT src_port, src_packets, dst_packets, conn_state, end_reason FROM t ORDER BY 1, ts") == [
        (1, 2, 1, "S1", "idle"),
        (2, 6, 4, "SF", "closed"),
        (2, 6, 4, "SF", "closed"),
        (3, 5, 4, "SF", "closed"),
        (4, 2, 0, "S0", "reused"),
        (4, 1, 0, "S0", "idle"),
        (5, 1, 1, "REJ", "closed"),
        (6, 1, 0, "S0", "idle"),
        (6, 1, 0, "S0", "idle"),
        (7, 1, 17, "SF", "active"),
        (7, 0, 3, "SF", "open"),
    ]


def test_one_packet_has_every_feature_and_the_docs_define_each(flowsieve):
    (flow,) = meter(flowsieve, [(0, udp(CLIENT, SERVER, b"secret"))])
    assert None not in flow.values() and flow["src_bytes"] == 6 and "secret" not in str(flow)
    documented = set()
    for name in re.findall(r"`([a-z_{},]+)`", (ROOT / "docs/captures.md").read_text()):
        names = [name]
        while braces := re.search(r"\{(.*?)\}", names[0]):
            names = [name.replace(braces[0], part, 1) for name in names for part in braces[1].split(",")]
        documented |= set(names)
    assert set(flow) - documented == set()


def test_statistics_equal_numpy(flowsieve):
    random = np.random.default_rng(0)
    gaps = random.choice([2e3, 3e5, 2e6, 7e6], 299, p=[0.6, 0.3, 0.05, 0.05]) + random.integers(999, size=299)
    micros, sizes = np.r_[0, gaps.cumsum()], random.integers(1400, size=300) * (random.random(300) < 0.8)
    sides, ends = np.r_[0, np.cumsum(random.random(299) < 0.2) % 2], (CLIENT, SERVER)
    packets = [(t / 1e6, tcp(ends[side], ends[1 - side], ACK, size)) for t, side, size in zip(micros, sides, sizes, strict=True)]
    (flow,) = meter(flowsieve, packets)
    periods = np.array([part[-1] - part[0] for part in np.split(micros, np.flatnonzero(gaps > 5e6) + 1)[:-1]])
    samples = {"packet_length": sizes, "flow_iat": gaps, "idle": gaps[gaps > 5e6], "active": periods[periods > 0]}
    expected = {"flow_bytes_s": sizes.sum() / micros[-1] * 1e6, "down_up_ratio": sides.sum() / (300 - sides.sum())}
    data = np.flatnonzero(sizes)
    runs = np.split(data, np.flatnonzero((np.diff(sides[data]) != 0) | (np.diff(micros[data]) > 1e6)) + 1)
    for side, name in enumerate(["fwd", "bwd"]):
        samples |= {f"{name}_packet_length": sizes[sides == side], f"{name}_iat": np.diff(micros[sides == side])}
        bulks = [run for run in runs if len(run) >= 4 and sides[run[0]] == side]
        in_bulk = sum(sizes[run].sum() for run in bulks)
        expected |= {
            f"{name}_bytes_bulk_avg": in_bulk / len(bulks),
            f"{name}_bulk_rate_avg": in_bulk / sum(np.ptp(micros[run]) for run in bulks) * 1e6,
            f"subflow_{name}_bytes": sizes[sides == side].sum() / (1 + (gaps > 1e6).sum()),
            f"{name}_header_length": 20 * (sides == side).sum(),
            f"{name}_init_win_bytes": ends[side][1] // 2,
        }
    for name, values in samples.items():
        measures = {"min": values.min(), "max": values.max(), "mean": values.mean(), "std": values.std(ddof=1)}
        expected |= {f"{name}_{measure}": value for measure, value in measures.items()}
    assert {name: flow[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("ends", [(CLIENT, SERVER), (CLIENT6, SERVER6)])
def test_fragments_join_their_flow_in_any_order(flowsieve, ends):
    whole = udp_segment(*ends, bytes(2000))

    def piece(identity, start):
        return ip(ends[0][0], ends[1][0], 17, whole[start : start + 1000], (identity, start, start < 2000))

    pieces = [piece(1, 0), piece(1, 1000), piece(1, 2000), piece(2, 2000), piece(2, 1000), piece(2, 0), piece(3, 1000)]
    flows = meter(flowsieve, [(nth / 1000, packet) for nth, packet in enumerate(pieces)])
    assert pick(flows, "dst_port src_packets src_bytes") == [(80, 6, 4000), (None, 1, 1000)]


def test_icmp_and_other_protocols(flowsieve):
    a, b = CLIENT[0], SERVER[0]
    packets = [ip(a, b, 1, b"\x08" + bytes(11)), ip(b, a, 1, bytes(12)), ip(b, a, 1, b"\x03\x01" + bytes(6)), ip(a, b, 89, b"x")]
    assert pick(meter(flowsieve, list(enumerate(packets))), "protocol dst_port icmp_type icmp_code dst_packets") == [
        ("icmp", None, 8, 0, 1),
        ("icmp", None, 3, 1, 0),
        ("89", None, -1, -1, 0),
    ]


def traffic(seed, connections=300):
    random = np.random.default_rng(seed)
    starts, steps = random.uniform(0, 900, connections).round(3), random.choice([0.01, 3, 50], connections)
    packets = [packet for n in range(connections) for packet in connection((CLIENT[0], 2000 + n), SERVER, starts[n], steps[n])]
    return sorted(packets, key=lambda packet: packet[0])


@pytest.mark.parametrize("runs", ["one", "one a file", "two, and the first ends in a cut packet"])
def test_rotated_captures_give_the_flows_of_one(flowsieve, runs):
    packets = traffic(0)
    whole, parts = meter(flowsieve, packets, table="whole"), [packets[start : start + 600] for start in range(0, 3000, 600)]
    # Neither their names nor their formats say which comes first.
    names = ["2023-11-14/z.pcap", "2023-11-14/cap10", "2023-11-14/cap2.gz", "2023-11-15/a.pcapng", "2023-11-15/b"]
    contents = [pcap(parts[0]), pcapng(parts[1]), gzip.compress(pcap(parts[2])), pcap(parts[3]), pcap(parts[4])]
    for name, content in zip(names, contents, strict=True):
        if runs.startswith("two") and name.endswith(".pcapng"):
            flowsieve.write(f"in/{name}", content[:9001])
            assert flowsieve.json("ingest", "in", "--into", "t")["rejected"] == 1
            early = set(flowsieve.values("SELECT row_id FROM t"))
        flowsieve.write(f"in/{name}", content)
        if runs == "one a file":
            assert flowsieve.json("ingest", "in", "--into", "t")["files_read"] == 1
    flowsieve("ingest", "in", "--into", "t")
    assert len(whole) == 300 and flowsieve.sql(OWN.format("t")) == whole and flowsieve.sql("SELECT * FROM rejects") == []
    assert not runs.startswith("two") or early < set(flowsieve.values("SELECT row_id FROM t"))


def test_a_stage_reads_a_stream_anew_when_one_of_its_files_goes(flowsieve):
    flowsieve.write("p.yaml", "stages: { t: { ingest: { from: in } } }")
    for nth, part in enumerate([connection()[:3], connection()[3:6], connection()[6:]]):
        flowsieve.write(f"in/{nth}.pcap", pcap(part))
    flowsieve.run("p.yaml")
    assert flowsieve.values(PACKETS) == [("10.0.0.9", 6, 4)]
    (flowsieve.folder / "in/0.pcap").unlink()
    flowsieve.run("p.yaml")
    assert flowsieve.values(PACKETS) == [("10.0.0.9", 4, 3)]


@pytest.mark.parametrize(
    ("names", "arguments", "sensors"),
    [
        ("{sensor}/{part}.pcap", ["a", "b"], ["a", "b"]),
        ("in/{sensor}/{part}.pcap", ["in"], ["in", "in"]),
        ("in/{sensor}-{part}.pcap", ["in"], ["in", "in"]),
        ("in/{part}-{sensor}.pcap", ["in", "--sensor", r"\d-(\w)"], ["a", "b"]),
    ],
)
def test_sensors_that_see_one_connection_stay_apart(flowsieve, names, arguments, sensors):
    for sensor, delay in [("a", 0), ("b", 0.002)]:
        packets = connection(start=delay)
        for part, some in enumerate([packets[:5], packets[5:]]):
            flowsieve.write(names.format(sensor=sensor, part=part), pcap(some))
    flowsieve("ingest", *arguments, "--into", "t")
    rows = flowsieve.values("SELECT sensor, src_packets, dst_packets, duration FROM t ORDER BY ts")
    assert rows == [(sensor, 6, 4, 0.09) for sensor in sensors]


def test_copies_and_broken_files_add_no_packets_to_a_stream(flowsieve):
    first, second = pcap(connection()[:5]), pcap(connection()[5:])
    damaged = pcap([(0.045, tcp(CLIENT, SERVER, PSH | ACK, 9))]) + b"\xff" * 999
    files = {"1": first, "1.gz": gzip.compress(first), "2": damaged, "3": second, "3 copy": second, "notes.csv": "a,b\n1,2\n"}
    for name, content in files.items():
        flowsieve.write(f"in/{name}", content)
    report = flowsieve.json("ingest", "in", "--into", "t", exit=5)
    assert "in/2: packet 2, at byte 103" in report["set_aside"][0] and len(report["passed_over"]) == 1
    assert flowsieve.values(PACKETS) == [("10.0.0.9", 6, 4)]


@pytest.mark.parametrize("write", [pcap, pcapng])
def test_a_last_packet_cut_short_is_one_reject(flowsieve, write):
    meter(flowsieve, write(connection())[:-9])
    assert flowsieve.values(PACKETS) == [("10.0.0.9", 5, 4)]
    assert flowsieve.values("SELECT position, record FROM rejects") == [(10, None)]


def test_an_unknown_link_type_is_named(flowsieve):
    flowsieve.write("radio.pcap", pcap([])[:20] + struct.pack("<I", 127) + pcap(connection())[24:])
    assert "radio.pcap: packet 1: frames of link type 127" in flowsieve("ingest", "radio.pcap", "--into", "t", exit=4).stderr


def test_a_flood_keeps_every_flow_and_spares_a_connection_on_any_number_of_threads(flowsieve):
    record = np.frombuffer(pcap([(0.5, tcp(CLIENT, SERVER, SYN))], "raw")[24:], np.uint8)
    flood = np.tile(record, (1_000_000, 1))
    flood[:, 28:32] = (np.arange(1_000_000) + (11 << 24)).astype(">u4").view(np.uint8).reshape(-1, 4)
    opening, end = pcap(connection()[:3], "raw"), pcap([(9, tcp(CLIENT, SERVER, FIN | ACK))], "raw")[24:]
    flowsieve.write("t.pcap", opening + flood.tobytes() + end)
    summaries = []
    for threads in (1, 3):
        table = f"t{threads}"
        assert "ended early" in flowsieve("ingest", "t.pcap", "--into", table, "--memory", "64MiB", "--threads", threads).stderr
        assert flowsieve.values(f"SELECT count(*), count(DISTINCT src_ip), max(src_packets) FROM {table}") == [
            (1_000_001, 1_000_001, 3)
        ]
        summaries += flowsieve.values(f"SELECT sum(row_id % 10000000000) FROM {table} WHERE end_reason = 'evicted'")
    assert summaries[0] == summaries[1]


def stream(first, last):
    return pcap((second, udp(CLIENT, SERVER, bytes(400))) for second in range(first, last))


A, B, C = stream(0, 20), stream(20, 40), stream(40, 60)
WILD = pcap([(1e8, udp(SERVER, ("10.0.0.5", 1)))])[24:]
# The folder at each run, and the packets of the flow's rows at the end.
HISTORIES = {
    "compressed while read": (
        [{"a": A}, {"a": A, "a.gz": gzip.compress(A, 0)[:5000]}, {"a.gz": gzip.compress(A, 0), "b": B}],
        [40],
    ),
    "a partial copy beside it": ([{"a": A, "a.part": A[:999]}, {"a": A, "a.part": A[:5000]}], [20]),
    "a partial copy before it": ([{"a.part": A[:999]}, {"a": A, "a.part": A[:999]}, {"a": A, "a.part": A[:999], "b": B}], [40]),
    "grown, and copied at once": ([{"a": A, "b": B[:999]}, {"a": A, "b": B, "b copy": B}, {"a": A, "b copy": B}], [40]),
    "written over": ([{"a": A}, {"a": A[:5000]}, {"a": A, "b": B}], [40]),
    "zeros filled in": ([{"a": stream(0, 15) + bytes(64)}, {"a": A}], [20]),
    "an earlier file grows": ([{"a": A[:5000], "b": B}, {"a": A, "b": B}], [40]),
    "a wild time between files": ([{"a": A + WILD, "b": B[:24] + WILD + B[24:]}], [40]),
    "late": ([{"b": B}, {"a": A, "b": B}, {"a": A, "b": B, "c": C}], [20, 40]),
}


def become(flowsieve, files):
    for path in (flowsieve.folder / "in").rglob("*"):
        if path.is_file() and path.read_bytes() != files.get(path.name):
            path.unlink()
    for name, content in files.items():
        if not (flowsieve.folder / "in" / name).exists():
            flowsieve.write(f"in/{name}", content)


FLOW = "SELECT src_packets FROM t WHERE dst_port = 80 ORDER BY ts"


@pytest.mark.parametrize("command", [("ingest", "in", "--into", "t"), ("run", "p.yaml")], ids=["ingest", "stage"])
@pytest.mark.parametrize("history", HISTORIES)
def test_no_packet_is_lost_or_doubled_as_a_folder_changes(flowsieve, history, command):
    flowsieve.write("p.yaml", "stages: { t: { ingest: { from: in } } }")
    for files in HISTORIES[history][0]:
        become(flowsieve, files)
        flowsieve(*command)
    assert flowsieve.values(FLOW) == HISTORIES[history][1]


def test_a_stage_follows_a_capture_to_another_folder(flowsieve):
    flowsieve.write("p.yaml", "stages: { t: { ingest: { from: in } } }")
    for files in [{"a": A}, {"done/a": A, "b": B}]:
        become(flowsieve, files)
        flowsieve.run("p.yaml")
    assert flowsieve.values(FLOW) == [20, 20]


@pytest.mark.parametrize(("left", "rows"), [({"a": A, "b": B}, [30, 10]), ({"a": A}, [40]), ({"b": B}, [40])])
def test_other_options_apply_only_to_a_stream_that_is_all_there(flowsieve, left, rows):
    become(flowsieve, {"a": A, "b": B})
    flowsieve("ingest", "in", "--into", "t")
    become(flowsieve, left)
    flowsieve("ingest", "./in/", "--into", "t", "--active-timeout", 30)
    assert flowsieve.values(FLOW) == rows
