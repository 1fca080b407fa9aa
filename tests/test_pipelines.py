"""Checking, order, the cache, and what a run reports."""

import json
import os
import pty

import jsonschema
import pytest
import yaml
from conftest import ROOT

PIPELINE = """
params: { least: 0 }
stages:
  totals: { sql: "SELECT count(*) AS flows FROM big" }
  big: { sql: { file: big.sql } }
  raw: { ingest: { from: logs } }
"""
BIG = "SELECT * FROM raw WHERE size > ${least}"


def day(number, *sizes):
    return "ts,size\n" + "".join(f"2024-05-{number:02} 12:00:00,{size}\n" for size in sizes)


@pytest.fixture
def project(flowsieve):
    flowsieve.write("p.yaml", PIPELINE)
    flowsieve.write("big.sql", BIG)
    flowsieve.write("logs/1.csv", day(1, 1, 5))
    return flowsieve


def reasons(stages):
    return {name: stage["reasons"] for name, stage in stages.items() if stage["status"] == "ran"}


def files_of(flowsieve, table):
    return {file["partition"]["date"]: file["path"] for file in flowsieve.manifest()["schemas"]["p"]["tables"][table]["files"]}


def test_stages_run_in_the_order_of_their_names_and_only_when_needed(project):
    assert list(project.run("p.yaml", "--until", "big")) == ["raw", "big"]
    assert reasons(project.run("p.yaml")) == {"totals": ["it has not run before"]}
    assert reasons(project.run("p.yaml")) == {}
    forecast = project.json("check", "p.yaml", "--set", "least=2")["stages"]
    assert [stage["reasons"] for stage in forecast] == [[], ["its SQL changed"], ["`big` may change"]]
    assert reasons(project.run("p.yaml", least=2)) == {"big": ["its SQL changed"], "totals": ["the table `big` changed"]}
    # The same rows again leave the later stages alone.
    assert reasons(project.run("p.yaml", least=3)) == {"big": ["its SQL changed"]}
    (project.folder / "logs/1.csv").touch()
    assert reasons(project.run("p.yaml", least=3)) == {}
    assert project.values("SELECT status FROM runs WHERE stage = 'big' ORDER BY started") == [
        "ran", "cached", "cached", "ran", "ran", "cached",
    ]  # fmt: skip


def test_a_pipelines_table_follows_its_files(project):
    project.run("p.yaml")
    project.write("logs/1.csv", day(1, 7))
    project.write("logs/2.csv", day(2, 8))
    assert project.run("p.yaml")["raw"]["reasons"] == ["logs/1.csv has changed", "logs/2.csv is new"]
    assert project.values("SELECT size FROM big ORDER BY 1") == [7, 8]
    (project.folder / "logs/1.csv").unlink()
    project.run("p.yaml", **{"raw.keep_missing": "true"})
    assert project.values("SELECT size FROM big ORDER BY 1") == [7, 8]
    project.run("p.yaml")
    assert project.values("SELECT size FROM big") == [8]


def test_a_row_wise_stage_remakes_only_changed_dates(project):
    project.run("p.yaml")
    before = files_of(project, "big")
    project.write("logs/2.csv", day(2, 9))
    project.run("p.yaml")
    assert files_of(project, "big").items() > before.items()
    assert project.values("SELECT flows FROM totals") == [3]


def test_a_stage_that_looks_back_remakes_the_dates_that_it_reaches(project):
    project.write("big.sql", "SELECT ts, sum(size) OVER (ORDER BY ts RANGE INTERVAL '1 day' PRECEDING) AS recent FROM raw")
    for number in (1, 2, 3, 4):
        project.write(f"logs/{number}.csv", day(number, number))
    project.run("p.yaml", "--set", "big.lookback_days=1")
    before = files_of(project, "big")
    project.write("logs/2.csv", day(2, 20))
    project.run("p.yaml", "--set", "big.lookback_days=1")
    assert [path == before[date] for date, path in files_of(project, "big").items()] == [True, False, False, True]
    assert project.values("SELECT recent FROM big ORDER BY ts") == [1, 21, 23, 7]


def test_a_subquery_or_the_clock_is_never_taken_for_row_wise(project):
    project.write("big.sql", "SELECT * FROM raw WHERE size > (SELECT avg(size) FROM raw)")
    project.write("logs/2.csv", day(2, 100, 200))
    project.run("p.yaml")
    assert project.values("SELECT size FROM big ORDER BY 1") == [100, 200]
    project.write("big.sql", "SELECT * FROM raw WHERE ts < now()")
    project.run("p.yaml")
    assert reasons(project.run("p.yaml")) == {"big": ["its SQL calls now()"]}


def test_check_reports_every_mistake_with_its_line(project):
    project.write("bad.sql", "SELECT size\nFROM raw\nWHERE sise > 1")
    project.write("bad.yaml", """params: { seed: 0 }
stages:
  raw: { ingest: { from: logs, lable: x } }
  a: { sql: { file: bad.sql } }
  b:
    sql: |
      SELECT *
      FROM rew
  c: { sql: "SELECT * FROM smote(raw, label => 'size', rowz => 5)" }
  d: { trian: { on: raw } }
  e:
    train:
      on: raw
      model: gated_cn
      settings: { xgboost: { depth: 99 } }
  f: { sql: "SELECT * FROM g" }
  g: { sql: "SELECT ${sed} FROM f" }
  h: { sql: "SELECT * FROM h" }
  i: { score: { on: raw, model: raw } }
  j: { sql: "SELECT size size size FROM raw" }
  k: { ingest: { from: nowhere } }
""")  # fmt: skip
    expected = [
        ("bad.sql", 3, "did you mean `size`?"),
        ("bad.yaml", 3, "did you mean `label`?"),
        ("bad.yaml", 8, "did you mean `raw`?"),
        ("bad.yaml", 9, "unknown argument `rowz`"),
        ("bad.yaml", 10, "did you mean `train`?"),
        ("bad.yaml", 13, "no column `split`"),
        ("bad.yaml", 14, "did you mean `gated_cnn`?"),
        ("bad.yaml", 15, "at most 30"),
        ("bad.yaml", 17, "did you mean `seed`?"),
        ("bad.yaml", 18, "in a circle"),
        ("bad.yaml", 19, "a model is needed"),
        ("bad.yaml", 20, "Expected"),
        ("bad.yaml", 21, "nowhere"),
    ]
    mistakes = project.json("check", "bad.yaml", exit=3)["mistakes"]
    assert [(mistake["file"], mistake["line"]) for mistake in mistakes] == [place[:2] for place in expected]
    for mistake, (*_, words) in zip(mistakes, expected, strict=True):
        assert words in f"{mistake['message']} {mistake['suggestion']}"
    project("run", "bad.yaml", exit=3)
    assert not (project.folder / "lake").exists()


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["run", "kdd98"], 2, "did you mean `kdd99`?"),
        (["run", "kdd99"], 3, "--set data="),
        (["run", "demo", "--set", "modle=x"], 2, "did you mean `model`?"),
        (["run", "demo", "--set", "seed=x"], 2, "a number"),
        (["run", "nsl-kdd", "--set", "split=poold"], 2, "did you mean `pooled`?"),
        (["run", "demo", "--device", "cuda:99"], 7, "CUDA"),
        (["sql", "SELECT * FROM rums"], 3, "did you mean `runs`?"),
        (["sql", "INSERT INTO runs (stage) VALUES ('x')"], 3, "only `ingest` and pipelines"),
        (["sql", "SELECT 1" + "+1" * 50_000], 3, "the limit is 5000"),
        (["sql", "DROP TABLE runs"], 3, "only `ingest` and pipelines"),
        (["sql", "FROM 'nope.csv'"], 3, "no file `nope.csv`"),
        (["run"], 2, "PIPELINE"),
        (["sql", "SELECT 1 / 0"], 1, "ivide by zero"),
        (["score", "detector", "x.csv"], 2, "no model"),
        (["ingest", "x.csv", "--into", "t"], 4, "x.csv"),
    ],
)
def test_each_kind_of_error_has_its_exit_code(flowsieve, arguments, code, words):
    result = flowsieve.json(*arguments, exit=code)
    assert result["exit_code"] == code and words in result["error"]


@pytest.mark.parametrize("query", ["SELECT * FROM 'logs/1.csv'", "COPY (SELECT 1) TO 'out.csv'", "CREATE TABLE x AS SELECT 1"])
def test_a_stage_neither_reads_nor_writes_files(project, query):
    project.write("big.sql", query)
    project("run", "p.yaml", exit=3)


def test_a_failed_stage_is_recorded_and_keeps_the_last_good_table(project):
    project.run("p.yaml")
    project.write("big.sql", "SELECT 1 / (size - 5) AS size FROM raw")
    assert project.run("p.yaml", exit=1)["big"]["status"] == "failed"
    assert project.values("SELECT stage FROM runs WHERE error LIKE '%by zero%'") == ["big"]
    assert project.values("SELECT size FROM big ORDER BY 1") == [1, 5]


@pytest.mark.parametrize("file", ["out.csv", "out.json", "out.parquet"])
def test_a_failed_copy_keeps_the_old_file(flowsieve, file):
    flowsieve("sql", f"COPY (SELECT 7 AS n, [1, 2] AS list) TO '{file}'")
    flowsieve("sql", f"COPY (SELECT 1 / (value - 50000) AS n FROM range(60000)) TO '{file}'", exit=1)
    assert flowsieve.values(f"SELECT n FROM '{file}'") == [7]


def test_pipelines_keep_their_own_schemas(project):
    project.run("p.yaml")
    project.write("other/p.yaml", "stages: { totals: { sql: SELECT 9 AS flows }, near: { ingest: { from: ../logs } } }")
    assert "belongs to another pipeline" in project("run", "other/p.yaml", exit=3).stderr
    project.write("other/p.yaml", "name: q\n" + (project.folder / "other/p.yaml").read_text())
    project.run("other/p.yaml")
    assert [project.values(f"SELECT flows FROM {table}") for table in ("totals", "q.totals", "p.totals")] == [[9], [9], [2]]


def test_a_terminal_gets_bars_and_a_pipe_gets_logs(project):
    terminal, child = pty.openpty()
    process = project.start("run", "demo", "--until", "raw", stderr=child, env={"TERM": "xterm"})
    shown = os.read(terminal, 4096).decode(errors="replace")
    process.communicate()
    assert "raw" in shown and "INFO" not in shown
    logged = project("run", "p.yaml").stderr
    assert "INFO raw: running, because it has not run before" in logged and "\x1b" not in logged


@pytest.mark.parametrize(
    ("page", "file"), [("schema", "pipeline.schema.json"), ("settings", "settings.md"), ("functions", "functions.md")]
)
def test_the_reference_pages_are_current(flowsieve, page, file):
    assert flowsieve("reference", page).stdout == (ROOT / "docs" / file).read_text(), "run `make docs`"


def test_the_manuals_pipeline_runs(flowsieve, flows):
    flowsieve.write("plant.yaml", (ROOT / "docs/pipelines.md").read_text().split("```yaml")[1].split("```")[0])
    assert flowsieve.run("plant.yaml", data=flows)["balanced"]["rows"] == 25_000
    assert "packet_size" in flowsieve.json("models", "show", "plant.detector")["features"]


def test_the_schema_takes_the_built_in_pipelines_and_no_misspelling():
    validator = jsonschema.Draft7Validator(json.loads((ROOT / "docs/pipeline.schema.json").read_text()))
    pipelines = [path.read_text() for path in (ROOT / "pipelines").glob("*.yaml")]
    assert len(pipelines) >= 4
    for text in [*pipelines, PIPELINE]:
        # PyYAML follows YAML 1.1, where `on` is a boolean.
        validator.validate(yaml.safe_load(text.replace(" on:", ' "on":')))
    assert not validator.is_valid(yaml.safe_load(PIPELINE.replace("from:", "form:")))
