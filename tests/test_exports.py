"""NetFlow and IPFIX, from captures of the export."""

import socket
import struct
import subprocess
import time

import pytest
from conftest import program
from packets import CLIENT, EPOCH, SERVER, connection, pcap, udp

EXPORTER, COLLECTOR = ("192.0.2.1", 5000), ("192.0.2.2", 2055)
LOOPBACK = "127.0.0.1"
ROWS = "SELECT src_ip, src_port, dst_ip, dst_port, protocol, src_packets, src_bytes FROM {} ORDER BY 1, 2, 3, 4, 5"


def capture(messages, start=0):
    return pcap((start + nth, udp(EXPORTER, COLLECTOR, message)) for nth, message in enumerate(messages))


@pytest.fixture
def softflowd(flowsieve):
    """Gives the messages that softflowd exports for 40 connections."""
    packets = [(0, udp(CLIENT, SERVER))] + [p for n in range(40) for p in connection((CLIENT[0], 2000 + n), start=10 + n)]
    flowsieve.write("traffic.pcap", pcap(packets))

    def export(*options):
        with socket.socket(type=socket.SOCK_DGRAM) as collector:
            collector.bind((LOOPBACK, 0))
            collector.settimeout(0.2)
            place = ["-n", f"{LOOPBACK}:{collector.getsockname()[1]}", "-p", "pid", "-c", "control"]
            command = [program("softflowd"), "-d", "-a", "-r", "traffic.pcap", *place, *options]
            subprocess.run(command, cwd=flowsieve.folder, check=True, capture_output=True, timeout=30)
            messages = []
            with pytest.raises(TimeoutError):
                while True:
                    messages.append(collector.recv(65535))
        return messages

    return export


@pytest.mark.parametrize("options", ["-v 5", "-v 9", "-v 10", "-v 10 -A milli", "-v 10 -A micro", "-v 10 -b -A nano"])
def test_softflowd_and_our_meter_agree(flowsieve, softflowd, options):
    messages = softflowd(*options.split())
    # Only the first file has the templates, and the second comes in a later run.
    for nth, part in enumerate([messages[:1], messages[1:]]):
        flowsieve.write(f"in/{nth}.pcap", capture(part, start=1000 * nth))
        assert flowsieve.json("ingest", "in", "--into", "t")["rejected"] == 0
    flowsieve("ingest", "traffic.pcap", "--into", "m")
    totals = "SELECT community_id, sum(src_packets + coalesce(dst_packets, 0)), sum({}) FROM {} GROUP BY 1 ORDER BY 1"
    exported = flowsieve.values(totals.format("src_bytes + coalesce(dst_bytes, 0)", "t"))
    metered = flowsieve.values(totals.format("src_ip_bytes + dst_ip_bytes", "m"))
    assert [row[:2] for row in exported] == [row[:2] for row in metered]
    errors = """SELECT max(abs(to_unixtime(t.ts) - to_unixtime(m.ts))), max(abs(t.duration - m.duration))
                FROM t JOIN m USING (community_id) WHERE m.protocol = 'tcp'"""
    ((seconds, duration),) = flowsieve.values(errors)
    assert seconds <= 1 and duration < 0.002


def test_nfdump_reads_the_same_records(flowsieve, softflowd):
    messages = softflowd("-v", "9")
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.bind((LOOPBACK, 0))
        port = sender.getsockname()[1]
    (flowsieve.folder / "store").mkdir()
    command = [program("nfcapd"), "-w", "store", "-b", LOOPBACK, "-p", str(port)]
    with (
        subprocess.Popen(command, cwd=flowsieve.folder, stderr=subprocess.PIPE) as nfcapd,
        socket.socket(type=socket.SOCK_DGRAM) as sender,
    ):
        assert any(line.startswith(b"Startup") for line in nfcapd.stderr)
        for message in messages:
            sender.sendto(message, (LOOPBACK, port))
        time.sleep(2)
        nfcapd.terminate()
        nfcapd.communicate()
    dump = subprocess.run([program("nfdump"), "-R", "store", "-o", "csv"], cwd=flowsieve.folder, check=True, capture_output=True)
    report = flowsieve.json("ingest", flowsieve.write("dump.csv", dump.stdout), "--into", "dump")
    flowsieve("ingest", flowsieve.write("t.pcap", capture(messages)), "--into", "t")
    assert (report["kept"], report["rejected"]) == (81, 0)
    assert flowsieve.values(ROWS.format("dump")) == flowsieve.values(ROWS.format("t"))


def ipfix(number, body):
    return struct.pack(">HHIIIHH", 10, 20 + len(body), EPOCH, 0, 7, number, 4 + len(body)) + body


def test_late_templates_variable_lengths_and_missing_templates(flowsieve):
    fields = struct.pack(">4H", 27, 16, 28, 16) + struct.pack(">HHI", 0x8001, 0xFFFF, 9) + struct.pack(">4H", 1, 2, 152, 8)
    template = ipfix(2, struct.pack(">HH", 300, 5) + fields)
    record = (1).to_bytes(16) + (2).to_bytes(16) + b"\xff\x01\x00" + bytes(256) + struct.pack(">HQ", 777, EPOCH * 1000 - 500)
    flowsieve.write("t.pcap", capture([ipfix(300, record * 2 + bytes(2)), template, ipfix(301, bytes(8))]))
    flowsieve("ingest", "t.pcap", "--into", "t")
    assert (
        flowsieve.values("SELECT ts, src_ip, src_bytes, exporter FROM t")
        == [("2023-11-14T22:13:19.500Z", "::1", 777, EXPORTER[0])] * 2
    )
    assert flowsieve.values("SELECT position FROM rejects WHERE reason LIKE '%no template%'") == [3]
    flowsieve("ingest", "t.pcap", "--into", "metered", "--captures", "traffic")
    assert flowsieve.values("SELECT dst_port, src_packets FROM metered") == [(2055, 3)]
