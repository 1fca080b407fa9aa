"""Flagged flows, as rows that an analyst can act on."""

import shutil

import duckdb
import numpy as np
import pandas as pd
import pytest
from conftest import Flowsieve

PIPELINE = """
stages:
  raw: { ingest: { from: in } }
  scored: { score: { on: raw, model: table.detector } }
  alerts: { alerts: { on: scored } }
"""
START = pd.Timestamp("2025-02-03 23:58:00Z")


@pytest.fixture(scope="module")
def trained(tmp_path_factory, flows):
    flowsieve = Flowsieve(tmp_path_factory.mktemp("alerts"))
    flowsieve.run("table", data=flows)
    return flowsieve


@pytest.fixture
def watching(trained, flowsieve):
    shutil.copytree(trained.folder / "lake", flowsieve.folder / "lake")
    flowsieve.write("p.yaml", PIPELINE)
    return flowsieve


def probes(flows, count, **columns):
    """Unanswered flows, 200 a second across a midnight."""
    one = pd.read_csv(flows).query("label == 'scan' and state == 'unanswered'").drop(columns="label").iloc[[0] * count]
    return one.reset_index(drop=True).assign(ts=START + pd.to_timedelta(np.arange(count) * 5, unit="ms"), **columns)


def test_a_scan_of_65000_ports_is_one_row_that_keeps_its_id(watching, flows):
    rows = probes(flows, 65_000, src_ip="10.6.6.6", dst_ip="10.0.0.9", dst_port=np.arange(1, 65_001))
    ids = []
    for name, part in (("b", rows[10_000:30_000]), ("c", rows[30_000:]), ("late", rows[:10_000])):
        watching.write(f"in/{name}.csv", part.to_csv(index=False))
        watching.run("p.yaml")
        ids += watching.values("SELECT alert_id FROM alerts ORDER BY flows DESC LIMIT 1")
    alerts = watching.frame("SELECT * FROM alerts ORDER BY flows DESC")
    alert = alerts.iloc[0]
    assert len(set(ids)) == 1 and alerts["class"].is_unique and alert.flows == alert.ports > 64_000
    assert (alert.host, alert.host_role, alert.peers, alert.top_peer, alert.status) == (
        "10.6.6.6",
        "source",
        1,
        "10.0.0.9",
        "open",
    )
    assert list(alert.files) == ["in/b.csv", "in/c.csv", "in/late.csv"] and alert.last_ts == rows.ts.max()

    top = watching.sql(f"SELECT * FROM shap(scored) WHERE row_id = {alert.example_row_id} ORDER BY contribution DESC LIMIT 3")
    assert [reason.split(" = ")[0] for reason in alert.reasons.split("; ")] == [part["feature"] for part in top]


def test_a_flood_from_forged_addresses_is_about_its_victim(watching, flows):
    rows = probes(flows, 20_000, src_ip=[f"172.16.{n // 250}.{n % 250}" for n in range(20_000)], dst_ip="10.0.0.9", dst_port=80)
    watching.write("in/a.csv", rows.to_csv(index=False))
    watching.run("p.yaml")
    alerts = watching.frame("SELECT * FROM alerts ORDER BY flows DESC")
    assert len(alerts) < 15 and (alerts.host[0], alerts.host_role[0]) == ("10.0.0.9", "destination") and alerts.peers[0] > 15_000


def test_alerts_are_the_sessions_that_duckdb_finds(trained):
    scored = trained.frame("SELECT * FROM scored WHERE predicted <> 'benign'")
    sessions = """
        WITH ended AS (SELECT *, epoch_us(ts) AS began, began + round(duration * 1e6)::BIGINT AS ended FROM scored),
        paused AS (
          SELECT *, began - max(ended) OVER (own ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) > 5400e6 AS paused
          FROM ended WINDOW own AS (PARTITION BY src_ip, predicted ORDER BY ts))
        SELECT src_ip, predicted, min(began), max(ended), count(*), count(DISTINCT dst_ip)
        FROM (SELECT *, count(*) FILTER (paused) OVER (PARTITION BY src_ip, predicted ORDER BY ts) AS session FROM paused)
        GROUP BY src_ip, predicted, session ORDER BY ALL"""
    expected = duckdb.from_df(scored).query("scored", sessions).fetchall()
    ours = "SELECT host, class, first_ts::bigint, last_ts::bigint, flows, peers FROM alerts ORDER BY 1, 2, 3"
    assert trained.values(ours) == expected and len(expected) > 40
    alerts = trained.frame("SELECT * FROM alerts")
    assert alerts.alert_id.is_unique and alerts.reasons.notna().all() and alerts.priority.between(0, 100).all()
    assert alerts.reasons.str.contains(r"= [\d.,]+ s \(usually [\d.,]+ s\)").any()


def test_rows_without_times_or_addresses_make_an_alert_for_each_class(flowsieve, flows):
    rows = pd.read_csv(flows).drop(columns=["ts", "src_ip", "dst_ip"])
    flowsieve.run("table", data=flowsieve.write("t.csv", rows.to_csv(index=False)))
    expected = flowsieve.values(
        "SELECT predicted, count(*), NULL, NULL AS t FROM scored WHERE predicted <> 'benign' GROUP BY 1 ORDER BY 1"
    )
    assert flowsieve.values("SELECT class, flows, host, first_ts FROM alerts ORDER BY 1") == expected
