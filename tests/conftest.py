"""The tests drive the built binary as a user would, each in an empty folder."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).resolve().parents[1]
BINARY = os.environ.get("FLOWSIEVE_BINARY", str(ROOT / "target/release/flowsieve"))
KINDS = ["sieve", "novelty", "gated_cnn", "hyperids", "xgboost", "catboost", "random_forest"]
QUICK = {"detector.settings.gated_cnn.epochs": 12, "detector.settings.gated_cnn.precision": "f32"}
# Without selection, so that every feature and the host context are read.
SMALL_HYPERIDS = {"width": 32, "heads": 2, "feed_forward": 64, "vertices": 500, "epochs": 4, "gqpso": "false"}
SMALL_HYPERIDS |= {"catboost_rounds": 20, "xgboost_rounds": 20, "xgboost_bins": 256}
QUICK |= {f"detector.settings.hyperids.{key}": value for key, value in SMALL_HYPERIDS.items()}
QUICK["detector.settings.catboost.rounds"] = 40


def assert_same_verdicts(ours, expected):
    assert ours.predicted.tolist() == expected.predicted.tolist()
    np.testing.assert_allclose(ours[["confidence", "attack_score"]], expected[["confidence", "attack_score"]], atol=1e-4)


def program(name):
    """The path of another project's program. Without it, the test is skipped."""
    return shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin") or pytest.skip(f"{name} is not installed")


def pick(rows, names):
    return [tuple(row[name] for name in names.split()) for row in rows]


class Flowsieve:
    def __init__(self, folder):
        self.folder = folder

    def start(self, *arguments, **options):
        # The binary must find its libraries by itself. Tests share the cores, so OpenMP's threads must not spin.
        environment = {"OMP_WAIT_POLICY": "passive"}
        options = {"env": environment, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        return subprocess.Popen([BINARY, *map(str, arguments)], cwd=self.folder, **options)

    def __call__(self, *arguments, exit=0, **options):
        process = self.start(*arguments, **options)
        stdout, stderr = process.communicate(timeout=900)
        assert process.returncode == exit, stderr
        assert "panicked" not in stderr
        return subprocess.CompletedProcess(arguments, exit, stdout, stderr)

    def json(self, *arguments, exit=0):
        return json.loads(self(*arguments, "--json", exit=exit).stdout)

    def sql(self, query):
        return self.json("sql", query)

    def values(self, query):
        """The rows as tuples, or the values of a single column."""
        rows = [tuple(row.values()) for row in self.sql(query)]
        return [row[0] if len(row) == 1 else row for row in rows]

    def frame(self, query):
        self("sql", f"COPY ({query}) TO 'frame.parquet'")
        return pd.read_parquet(self.folder / "frame.parquet")

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    def run(self, pipeline, *options, exit=0, **params):
        """Each stage's part of the summary, by its name."""
        settings = [part for key, value in params.items() for part in ("--set", f"{key}={value}")]
        return {stage["name"]: stage for stage in self.json("run", pipeline, *settings, *options, exit=exit)["stages"]}

    def manifest(self):
        return json.loads(max((self.folder / "lake/manifests").glob("*.json")).read_text())


@pytest.fixture
def flowsieve(tmp_path):
    return Flowsieve(tmp_path)


@pytest.fixture(scope="session")
def flows(tmp_path_factory):
    """A CSV file of simulated flows."""
    folder = tmp_path_factory.mktemp("flows")
    Flowsieve(folder)("simulate", "--flows", 6000, "--days", 3, "--attack-percent", 30, "--output", "flows.csv")
    return folder / "flows.csv"


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("FLOWSIEVE_DATA"):
        pytest.skip("real data: FLOWSIEVE_DATA is not set")
    return Path(os.environ["FLOWSIEVE_DATA"]).resolve()
