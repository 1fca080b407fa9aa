"""The ledger, commits and the stored format."""

import functools
import gzip
import http.server
import json
import os
import threading
import time

import boto3
import duckdb
import pyarrow.parquet as pq
from moto.server import ThreadedMotoServer
from packets import connection, pcap


def log(first, last):
    return "n,text\n" + "".join(f"{n},row number {n}\n" for n in range(first, last))


def new_rows(flowsieve):
    return flowsieve.json("ingest", "logs", "--into", "t")["new_rows"]


def test_a_log_through_growth_and_rotation(flowsieve):
    live = flowsieve.folder / flowsieve.write("logs/conn.csv", log(0, 500))
    assert [new_rows(flowsieve), new_rows(flowsieve)] == [500, 0]
    ids = flowsieve.values("SELECT row_id FROM t ORDER BY n")
    live.write_text(log(0, 501))
    assert new_rows(flowsieve) == 1
    live.rename(live.with_suffix(".1"))
    assert new_rows(flowsieve) == 0
    # It grew once more before it was compressed, and a new log began.
    live.with_suffix(".1").unlink()
    live.with_suffix(".1.gz").write_bytes(gzip.compress(log(0, 502).encode()))
    live.write_text(log(502, 510))
    assert new_rows(flowsieve) == 9
    assert flowsieve.values("SELECT n FROM t ORDER BY n") == list(range(510))
    assert flowsieve.values("SELECT row_id FROM t ORDER BY n LIMIT 500") == ids


def test_a_last_line_without_its_end_is_replaced(flowsieve):
    flowsieve.write("logs/a.csv", "n,size\n1,10\n2,2")
    new_rows(flowsieve)
    before = flowsieve.values("SELECT row_id, size FROM t ORDER BY n")
    flowsieve.write("logs/a.csv", "n,size\n1,10\n2,2000\n")
    assert new_rows(flowsieve) == 0
    assert flowsieve.values("SELECT row_id, size FROM t ORDER BY n") == [before[0], (before[1][0], 2000)]


def test_files_that_begin_alike_are_both_read_and_a_copy_is_not(flowsieve):
    flowsieve.write("logs/a.csv", log(0, 500))
    flowsieve.write("logs/a.csv.gz", gzip.compress(log(0, 500).encode()))
    assert new_rows(flowsieve) == 500
    flowsieve.write("logs/b.csv", log(0, 600))
    flowsieve.write("logs/c.csv", log(0, 499) + "499,row number XXX\n")
    assert new_rows(flowsieve) == 1100


def test_an_unchanged_file_is_not_read(flowsieve):
    path = flowsieve.folder / flowsieve.write("logs/a.csv", log(0, 5))
    new_rows(flowsieve)
    stat = path.stat()
    path.write_text(log(5, 10))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert new_rows(flowsieve) == 0


def test_a_file_that_was_set_aside_is_tried_again(flowsieve):
    flowsieve.write("logs/a.csv", log(0, 5))
    whole = gzip.compress(log(5, 500).encode())
    path = flowsieve.folder / flowsieve.write("logs/b.csv.gz", whole[:50].ljust(len(whole), b"\xff"))
    flowsieve("ingest", "logs", "--into", "t", exit=5)
    stat = path.stat()
    path.write_bytes(whole)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert new_rows(flowsieve) == 495 and flowsieve.values("SELECT count(*) FROM rejects") == [0]


def test_files_of_other_columns_and_types_share_a_table(flowsieve):
    flowsieve.write("logs/a.csv", "n,size,gap\n1,10,\n")
    flowsieve.write("logs/b.csv", "size,n,more,gap\n2.5,2,x,y\n")
    new_rows(flowsieve)
    assert flowsieve.values("SELECT n, size, more, gap FROM t ORDER BY n") == [(1, 10.0, None, None), (2, 2.5, "x", "y")]


def test_writers_side_by_side_lose_and_double_nothing(flowsieve):
    names = [flowsieve.write(f"{i}.csv", log(100 * i, 100 * i + 100)) for i in range(4)]
    processes = [flowsieve.start("ingest", name, "--into", "t") for name in names * 2]
    assert [process.communicate() and process.returncode for process in processes] == [0] * 8
    assert flowsieve.values("SELECT count(*), count(DISTINCT n), count(DISTINCT row_id) FROM t") == [(400, 400, 400)]


def test_a_killed_run_resumes_to_the_same_result(flowsieve, flows):
    query = "SELECT ts, predicted, attack_score FROM scored ORDER BY row_id"
    process = flowsieve.start("run", "table", "--set", f"data={flows}")
    while not (flowsieve.folder / "lake/data/table/flows").exists() and process.poll() is None:
        time.sleep(0.001)
    process.kill()
    process.communicate()
    assert flowsieve.run("table", data=flows)["raw"]["status"] == "cached"
    flowsieve.run("table", "--lake", "whole", data=flows)
    assert flowsieve.sql(query) == flowsieve.json("sql", query, "--lake", "whole")


def test_duckdb_reads_the_partitions_that_the_manifest_names(flowsieve, flows):
    flowsieve("ingest", flows, "--into", "t")
    manifest = flowsieve.manifest()
    files = manifest["schemas"]["public"]["tables"]["t"]["files"]
    assert manifest["format_version"] == 1
    assert [file["partition"]["date"] for file in files] == ["2025-01-06", "2025-01-07", "2025-01-08"]
    paths = [str(flowsieve.folder / "lake" / file["path"]) for file in files]
    assert pq.read_metadata(paths[0]).row_group(0).column(0).compression == "ZSTD"
    totals = "SELECT count(*), sum(src_bytes), max(epoch_us(ts)) FROM "
    assert duckdb.sql(f"{totals} read_parquet({paths})").fetchall() == duckdb.sql(f"{totals} '{flows}'").fetchall()


def test_a_newer_or_damaged_lake_is_refused(flowsieve):
    for content, cause in [(json.dumps({"format_version": 99}), "upgrade flowsieve"), ("{", "is damaged")]:
        flowsieve.write("lake/manifests/000000000001.json", content)
        assert cause in flowsieve("sql", "SELECT 1", exit=6).stderr


def test_a_url_is_ingested_once(flowsieve):
    flowsieve.write("served/a.csv.gz", gzip.compress(log(0, 50).encode()))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=flowsieve.folder / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/a.csv.gz"
        assert [flowsieve.json("ingest", url, "--into", "t")["new_rows"] for _ in range(2)] == [50, 0]
        server.shutdown()


def test_a_pipeline_reads_and_keeps_its_lake_in_a_bucket(flowsieve, flows):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    s3 = boto3.client("s3", "us-east-1", endpoint_url=endpoint, aws_access_key_id="k", aws_secret_access_key="s")
    s3.create_bucket(Bucket="bucket")
    s3.upload_file(flows, "bucket", "in/flows.csv")
    env = {"AWS_ENDPOINT": endpoint, "AWS_ALLOW_HTTP": "true", "AWS_ACCESS_KEY_ID": "k", "AWS_SECRET_ACCESS_KEY": "s"}
    env["FLOWSIEVE_LAKE"] = "s3://bucket/lake"
    query = "SELECT ts, predicted, attack_score FROM scored ORDER BY row_id"
    runs = [flowsieve("run", "table", "--set", "data=s3://bucket/in", env=env).stdout for _ in range(2)]
    remote = flowsieve("sql", query, env=env).stdout
    for day, packets in [("2023-11-14", connection()[:5]), ("2023-11-15", connection()[5:])]:
        s3.put_object(Bucket="bucket", Key=f"captures/{day}/a.pcap", Body=pcap(packets))
        flowsieve("ingest", "s3://bucket/captures", "--into", "t", env=env)
    metered = flowsieve("sql", "SELECT src_packets + dst_packets AS n FROM t", "--format", "csv", env=env).stdout
    server.stop()
    assert metered.split() == ["n", "10"]
    assert [run.count(" cached ") for run in runs] == [0, 6] and not (flowsieve.folder / "lake").exists()
    flowsieve.run("table", data=flows)
    assert remote == flowsieve("sql", query).stdout
