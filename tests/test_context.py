"""Host context against DuckDB's self-joins, and its way from the lake into scores."""

import duckdb
import numpy as np
import pandas as pd
import pytest

BY_DEFINITION = """
WITH f AS (
  SELECT *, epoch_us(ts) + least(round(duration * 1e6), 82800e6)::BIGINT AS moment, duration <= 82800 AS counts,
         dst_packets < 1 + (protocol = 'tcp')::INT AS failed
  FROM rows),
pairs AS (
  SELECT a.n, a.moment AS now, b.moment, b.src_ip, b.dst_ip, b.dst_port, b.failed::INT AS failed,
         a.moment - b.moment < 60e6 AS minute, a.src_ip = b.src_ip AS src, a.dst_ip = b.dst_ip AS dst,
         src AND dst AND a.dst_port = b.dst_port AS pair
  FROM f a LEFT JOIN f b ON a.sensor = b.sensor AND b.counts AND a.moment - b.moment < 3600e6
    AND (b.moment, b.ts, b.dst_port, b.failed) < (a.moment, a.ts, a.dst_port, a.failed)),
gaps AS (
  SELECT n, stddev_pop(gap) / nullif(avg(gap), 0) AS jitter FROM (
    SELECT n, lead(moment, 1, now) OVER (PARTITION BY n ORDER BY moment) - moment AS gap FROM pairs WHERE pair)
  GROUP BY n HAVING count(*) > 1)
SELECT count(*) FILTER (src AND minute) AS src_flows_1m, count(DISTINCT dst_ip) FILTER (src AND minute) AS src_peers_1m,
  count(DISTINCT dst_port) FILTER (src AND minute) AS src_ports_1m, avg(failed) FILTER (src AND minute) AS src_failed_1m,
  count(*) FILTER (dst AND minute) AS dst_flows_1m, count(DISTINCT src_ip) FILTER (dst AND minute) AS dst_peers_1m,
  avg(failed) FILTER (dst AND minute) AS dst_failed_1m, count(*) FILTER (src) AS src_flows_1h,
  count(DISTINCT dst_ip) FILTER (src) AS src_peers_1h, count(DISTINCT dst_port) FILTER (src) AS src_ports_1h,
  count(DISTINCT src_ip) FILTER (dst) AS dst_peers_1h, count(*) FILTER (pair) AS pair_flows_1h,
  min(now - moment) FILTER (pair) / 1e6 AS pair_gap, any_value(jitter) AS pair_jitter
FROM pairs LEFT JOIN gaps USING (n) GROUP BY n ORDER BY n
"""
PIPELINE = """
stages:
  raw: { ingest: { from: in } }
  scored: { score: { on: raw, model: table.detector } }
"""


def crowded(seed, count=1500):
    """Few hosts and whole seconds around midnight, so that flows tie, and windows end on flows."""
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "n": range(count),
            "ts": pd.Timestamp("2024-03-25 22:00", tz="UTC") + pd.to_timedelta(random.integers(0, 500, count) * 30, unit="s"),
            "duration": random.choice([0, 0, 0, 30, 0.25, 7200, 90_000], count),
            "sensor": random.choice(["a", "b"], count),
            **{end: [f"10.0.0.{host}" for host in random.integers(0, 4, count)] for end in ("src_ip", "dst_ip")},
            "dst_port": random.choice([22, 80, 443], count),
            "protocol": random.choice(["tcp", "udp"], count),
            "dst_packets": random.integers(0, 4, count),
        }
    )


@pytest.mark.parametrize("seed", range(4))
def test_host_context_is_its_definition(flowsieve, seed):
    rows = crowded(seed)
    rows.to_parquet(flowsieve.folder / "t.parquet")
    expected = duckdb.sql(BY_DEFINITION).df().astype(float)
    ours = flowsieve.frame("SELECT * FROM host_context('t.parquet') ORDER BY n")
    assert list(ours.columns) == [*rows.columns, *expected.columns] and expected.pair_jitter.count() > 100
    np.testing.assert_allclose(ours[expected.columns].astype(float), expected, rtol=1e-5, atol=1e-6)


def test_context_spills_and_a_row_without_a_time_or_an_address_gets_none(flowsieve):
    flowsieve("simulate", "--flows", 400_000, "--days", 1, "--output", "t.parquet")
    query = "SELECT sum(src_flows_1h * src_port), sum(dst_peers_1m * dst_port), count(pair_jitter) FROM host_context('t.parquet')"
    assert flowsieve.json("sql", query, "--memory", "64MiB") == flowsieve.sql(query)
    rows = "VALUES (now(), 'a', 'b'), (NULL, 'a', 'b'), (now(), NULL, 'b'), (now() + INTERVAL '1 second', 'a', 'b')"
    assert flowsieve.values(f"SELECT src_flows_1m FROM host_context((SELECT * FROM ({rows}) t(ts, src_ip, dst_ip)))") == [
        0,
        None,
        None,
        1,
    ]
    assert "timestamp `ts`" in flowsieve("sql", "SELECT * FROM host_context((SELECT 1 AS ts))", exit=3).stderr


def test_dates_that_arrive_one_by_one_score_as_all_at_once(flowsieve, flows):
    flowsieve.run("table", data=flows)
    rows = pd.read_csv(flows, parse_dates=["ts"], date_format="ISO8601")
    # Packed around two midnights, with flows that last across them.
    rows["ts"] = pd.Timestamp("2025-01-06 23:30Z") + (rows.ts - rows.ts.min()) / 72 + pd.to_timedelta(rows.index % 3, unit="D")
    rows.loc[::50, "duration"] = 1500
    flowsieve.write("p.yaml", PIPELINE)
    for date, part in rows.groupby(rows.ts.dt.date):
        flowsieve.write(f"in/{date}.csv", part.to_csv(index=False))
        log = flowsieve("run", "p.yaml").stderr
    assert "scored: 2 of 4 partitions are unchanged" in log
    columns = "attack_score, src_flows_1h, pair_gap"
    stored = flowsieve.frame(f"SELECT {columns} FROM scored ORDER BY row_id")
    flowsieve("score", "table.detector", "in", "-o", "all.parquet")
    assert (
        stored.equals(flowsieve.frame(f"SELECT {columns} FROM 'all.parquet' ORDER BY row_id")) and stored.src_flows_1h.max() > 20
    )


def test_a_synthetic_row_takes_its_parents_context_and_any_model_can_read_it(flowsieve, flows):
    flowsieve.write(
        "p.yaml",
        f"""
stages:
  raw: {{ ingest: {{ from: {flows} }} }}
  flows: {{ sql: "SELECT * FROM stratified_split(raw)" }}
  balanced: {{ sql: "SELECT * FROM smote((SELECT * FROM flows WHERE split = 'train'))" }}
  detector:
    train: {{ on: flows, targets: balanced, model: xgboost, context: true, features: "SELECT pair_gap, src_flows_1m FROM input" }}
  scored: {{ score: {{ on: flows, model: detector }} }}
""",
    )
    flowsieve.run("p.yaml")
    # Among the targets alone, a synthetic row would follow its parent at once, and real attacks would not look like it.
    recall = "SELECT avg((predicted <> 'benign')::int) FROM scored WHERE split = 'test' AND label IN ('flood', 'scan')"
    assert flowsieve.values(recall)[0] > 0.8
    pd.read_csv(flows).drop(columns="ts").to_csv(flowsieve.folder / "timeless.csv", index=False)
    assert "lacks: `ts`" in flowsieve("score", "detector", "timeless.csv", exit=4).stderr
    pd.read_csv(flows).assign(ts=None).to_csv(flowsieve.folder / "timeless.csv", index=False)
    assert "no row has a `ts`" in flowsieve("score", "detector", "timeless.csv", exit=4).stderr
    plain = {"detector.context": "null", "detector.features": "SELECT * FROM input"}
    flowsieve.run("p.yaml", **plain)
    assert "pair_gap" not in flowsieve.json("models", "show", "detector")["features"]
    flowsieve.run("p.yaml", **plain, **{"flows.query": "SELECT * FROM stratified_split(host_context(raw))"})
    assert "pair_gap" in flowsieve.json("models", "show", "detector")["features"]
