"""A file as people save it gives the clean file's rows, or an error that names the cause."""

import gzip
import io

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

CLEAN = """ts,src_ip,dst_port,protocol,duration,src_bytes,note,label
2024-03-25 10:00:00,10.0.0.1,80,tcp,1.5,1200,plain,BENIGN
2024-03-25 10:00:01,10.0.0.2,53,udp,0.25,64,two words,Port Scan
2024-03-26 15:30:00,10.0.0.3,443,tcp,12.125,5000000000,é,normal
"""
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
BODY = "".join(ROWS)
OWN = "SELECT * EXCLUDE (row_id, source_file, sensor) FROM {} ORDER BY row_id"


def parquet(frame):
    sink = io.BytesIO()
    frame.to_parquet(sink)
    return sink.getvalue()


def decimal_commas(text):
    return text.replace(",", ";").replace("1.5", "1,5").replace("0.25", "0,25").replace("12.125", "12,125")


SPELLINGS = {
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip in two members": gzip.compress(HEADER.encode()) + gzip.compress(BODY.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "parquet": parquet(pd.read_csv(io.StringIO(CLEAN), parse_dates=["ts"], dtype={"protocol": "category"})),
    "parquet with times as text": parquet(pd.read_csv(io.StringIO(CLEAN))),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.encode("utf-16"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": decimal_commas(CLEAN),
    "thousands": CLEAN.replace("1200", '"1,200"'),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "padded": CLEAN.replace(",", " , "),
    "title": "Flows of the plant, March\n\nExported by the sensor,,,,,,,\n" + CLEAN,
    "comment as wide as the table": "# a,b,c,d,e,f,g,h\n" + CLEAN,
    "a row of dashes": HEADER + ",,-,-,-,,,\n" + BODY,
    "empty rows": HEADER + "\n" + ROWS[0] + ",,,,,,,\n" + ROWS[1] + ROWS[2] + "\n\n",
    "header repeated": HEADER + ROWS[0] + HEADER + ROWS[1] + ROWS[2],
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "no last line end": CLEAN.rstrip(),
    "other names": " Timestamp, Source IP, Destination Port,PROTO,Dur,sbytes,Note , Label\n" + BODY,
    "protocol numbers and hex ports": CLEAN.replace("80,tcp", "0x0050,6").replace("udp", "17"),
    "day first": CLEAN.replace("2024-03-25", "25/03/2024").replace("2024-03-26", "26/03/2024"),
    "month first": CLEAN.replace("2024-03-25", "3/25/2024").replace("2024-03-26 15:30:00", "3/26/2024 3:30 PM"),
    "epoch": CLEAN.replace("2024-03-25 10:00:0", "171136080").replace("2024-03-26 15:30:00", "1711467000"),
    "arff": "% note\n@RELATION r\n" + "".join(f"@attribute '{name}' string\n" for name in HEADER.strip().split(","))
    + "@data\n" + BODY.replace("two words", "'two words'"),
}  # fmt: skip


def read(flowsieve, content, *options, table="t"):
    flowsieve("ingest", flowsieve.write(f"{table}.csv", content), "--into", table, *options)
    return flowsieve.sql(OWN.format(table))


def column(rows, name):
    return [row[name] for row in rows]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_spelling_gives_the_clean_rows(flowsieve, spelling):
    names = HEADER.strip().split(",")
    assert read(flowsieve, SPELLINGS[spelling]) == [
        dict(zip(names, row, strict=True))
        for row in [
            ("2024-03-25T10:00:00Z", "10.0.0.1", 80, "tcp", 1.5, 1200, "plain", "benign"),
            ("2024-03-25T10:00:01Z", "10.0.0.2", 53, "udp", 0.25, 64, "two words", "port_scan"),
            ("2024-03-26T15:30:00Z", "10.0.0.3", 443, "tcp", 12.125, 5_000_000_000, "é", "benign"),
        ]
    ]


def test_repeated_and_clashing_names_are_all_kept(flowsieve):
    rows = read(flowsieve, "Size, size ,row_id,sensor,duration,\n1,2,3,a,long,x\n")
    expected = {"size": 1, "size_1": 2, "source_row_id": 3, "source_sensor": "a", "source_duration": "long", "unnamed": "x"}
    assert rows == [expected]


def test_what_is_not_finite_is_null(flowsieve):
    cells = ["1.5", "Infinity", "-inf", "NaN", "-", "", "2.75e27"]
    rows = read(flowsieve, "n,rate,sport\n" + "".join(f"1,{cell},\n" for cell in cells))
    assert column(rows, "rate") == [1.5, None, None, None, None, None, 2.75e27]
    assert column(rows, "src_port") == [None] * 7


def test_every_dash_gives_one_label(flowsieve):
    dashes = [b"\x96", "\ufffd".encode(), "\ufffd".encode().decode("latin-1").encode(), "–".encode()]
    rows = read(flowsieve, b"n,Label\n" + b"".join(b"1,Web Attack " + dash + b" XSS\n" for dash in dashes))
    assert column(rows, "label") == ["web_attack_xss"] * 4


def test_later_values_that_do_not_fit_lose_nothing(flowsieve):
    flowsieve.write("t.csv", "a,b,c,d,e\n" + "1,1,1,,1.5\n" * 100_000 + "2.5,n/k,007,x,9007199254740993\n")
    assert "line 100002: `b` holds `n/k`" in flowsieve("ingest", "t.csv", "--into", "t").stderr
    assert flowsieve.values("SELECT a, b, c, d, e, count(*) FROM t GROUP BY ALL ORDER BY 1") == [
        (1.0, "1", "1", None, "1.5", 100_000),
        (2.5, "n/k", "007", "x", "9007199254740993", 1),
    ]


def test_cicids_times_and_units(flowsieve):
    header = " Timestamp, Flow Duration, Flow IAT Mean, Fwd IAT Mean\n"
    rows = read(flowsieve, header + "7/7/2017 3:30,1500000,1,1\n4/7/2017 9:00,0,1,1\n")
    assert column(rows, "ts") == ["2017-07-07T18:30:00Z", "2017-07-04T12:00:00Z"]
    assert column(rows, "duration") == [1.5, 0]


def test_an_ambiguous_file_names_the_cause_and_the_option(flowsieve):
    dates, numbers = "ts,n\n01/02/2024 10:00,1\n", "a;b\n1,234;1\n"
    for content, cell, option in [(dates, "01/02/2024", "dates"), (numbers, "1,234", "decimal")]:
        error = flowsieve("ingest", flowsieve.write("x.csv", content), "--into", "x", exit=4).stderr
        assert "x.csv, line 2" in error and cell in error and f"`{option}`" in error
    rows = read(flowsieve, dates, "--dates", "month-first", "--timezone", "Europe/Paris")
    assert column(rows, "ts") == ["2024-01-02T09:00:00Z"]
    assert column(read(flowsieve, numbers, "--decimal", "comma", table="u"), "a") == [1.234]


@pytest.mark.parametrize("number", [45663.5, 20240101, 20240101120000])
def test_a_date_written_as_a_number_is_not_counted_from_1970(flowsieve, number):
    assert read(flowsieve, f"ts,n\n{number},1\n") == [{"source_ts": number, "n": 1}]


def test_one_column_is_a_table(flowsieve):
    assert read(flowsieve, "ip\n10.0.0.1\n") == [{"ip": "10.0.0.1"}]


def test_partition_folders_give_their_columns(flowsieve):
    pd.DataFrame({"n": [1, 1], "label": ["Port Scan", "normal"]}).to_parquet(flowsieve.folder / "in", partition_cols=["label"])
    flowsieve("ingest", "in", "--into", "t")
    assert flowsieve.values("SELECT n, label FROM t ORDER BY 2") == [(1, "benign"), (1, "port_scan")]


def test_a_table_remembers_its_options(flowsieve):
    flowsieve("ingest", flowsieve.write("in/1.csv", "ts,n\n2024-01-01 12:00,1\n"), "--into", "t", "--timezone", "Asia/Tokyo")
    flowsieve.write("in/2.csv", "ts,n\n2024-01-01 12:00,2\n")
    assert flowsieve.json("ingest", "in", "--into", "t")["files_read"] == 1
    assert flowsieve.values("SELECT ts FROM t") == ["2024-01-01T03:00:00Z"] * 2


def test_a_late_date_settles_the_order(flowsieve):
    flowsieve.write("t.csv", "ts,n\n" + "01/02/2024 10:00,1\n" * 50_000 + "01/13/2024 10:00,1\n")
    flowsieve("ingest", "t.csv", "--into", "t")
    assert flowsieve.values("SELECT min(ts) FROM t") == ["2024-01-02T10:00:00Z"]


def test_bad_rows_are_rejected_and_all_are_counted(flowsieve):
    flowsieve.write("t.csv", "title\n" + CLEAN + "\nshort,row\n" + ROWS[0].replace(",80,", ",http,"))
    report = flowsieve.json("ingest", "t.csv", "--into", "t")
    assert (report["kept"], report["skipped"], report["rejected"]) == (3, {"empty row": 1, "title": 1}, 2)
    assert flowsieve.values("SELECT source_file, position, reason, left(record, 9) FROM rejects ORDER BY 2") == [
        ("t.csv", 7, "the row has 2 cells, and the table 8 columns", "short,row"),
        ("t.csv", 8, "`dst_port` is `http`, which is not a port", "2024-03-2"),
    ]


def test_a_broken_file_is_set_aside_and_the_others_commit(flowsieve):
    flowsieve.write("in/good.csv", CLEAN)
    flowsieve.write("in/cut.csv.gz", gzip.compress((CLEAN + BODY * 99).encode())[:-20])
    flowsieve.write("in/ragged.csv", HEADER + ROWS[0] + "1,2\n" * 5)
    flowsieve.write("in/README.md", "These are the flows\nof the plant.\n")
    for _ in range(2):
        report = flowsieve.json("ingest", "in", "--into", "t", exit=5)
        assert (report["rows"], len(report["set_aside"]), len(report["passed_over"])) == (3, 2, 1)
    assert flowsieve.values("SELECT source_file FROM rejects ORDER BY 1") == ["in/cut.csv.gz", "in/ragged.csv"]


@pytest.mark.parametrize("content", [b"", b"\x00\x01\x02", b'{\n"a": 1,\n"b": 2\n}', b"PAR1 and no more", b"a\nfew words\n"])
def test_what_is_no_table_is_refused_by_name(flowsieve, content):
    assert "x.csv" in flowsieve("ingest", flowsieve.write("x.csv", content), "--into", "t", exit=4).stderr


@pytest.mark.parametrize("spelling", ["parquet", "all quoted", "semicolons and decimal commas", "arff"])
def test_damage_anywhere_costs_only_that_file(flowsieve, spelling):
    random, whole = np.random.default_rng(0), SPELLINGS[spelling]
    whole = whole if isinstance(whole, bytes) else whole.encode()
    flowsieve.write("in/whole.csv", whole)
    for number in range(300):
        damaged = bytearray(whole)
        for place in random.integers(len(whole), size=3):
            damaged[place] = random.choice([*b'",;\n\r -.9A', random.integers(256)])
        flowsieve.write(f"in/{number}.csv", bytes(damaged))
    assert flowsieve.json("ingest", "in", "--into", "t", exit=5)["set_aside"]
    assert flowsieve.values("SELECT count(*) FROM t")[0] > 3


def test_a_file_of_many_chunks_equals_duckdb(flowsieve):
    random, rows = np.random.default_rng(0), 200_000
    frame = pd.DataFrame({
        "whole": random.integers(-(10 ** random.integers(1, 18, rows)), 10**9),
        "real": random.lognormal(0, 9, rows),
        "short": random.normal(0, 99, rows).round(3),
        "words": random.choice(["a", 'say "hi"', "one,\ntwo", "x" * 40], rows),
    })  # fmt: skip
    frame.to_csv(flowsieve.folder / "t.csv", index=False)
    flowsieve("ingest", "t.csv", "--into", "t", "--memory", "128MiB")
    assert flowsieve.frame(OWN.format("t")).equals(duckdb.sql(f"FROM '{flowsieve.folder}/t.csv'").df())
