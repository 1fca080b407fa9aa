"""How well `sieve` and `novelty` detect, beside untuned XGBoost and a random forest on the same splits.

Usage: detection.py DATA_DIR [PART...], where a part is a pipeline's name, `unseen` or `unlabelled`.
Prints Markdown tables. SEEDS is the number of seeds, 5 by default.
"""

import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import matrices
from compare import BINARY
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import f1_score
from sklearn.utils.class_weight import compute_sample_weight
from xgboost import XGBClassifier

FOLDERS = {
    "nsl-kdd": "nsl-kdd",
    "kdd99": "kdd99",
    "ton-iot": "ton-iot",
    "cicids2017": "cicids2017-improved",
    "bot-iot": "nf-bot-iot-v2",
}
SEEDS = range(int(os.environ.get("SEEDS", 5)))
CONTEXT = ("_1m", "_1h", "pair_gap", "pair_jitter")
UNSEEN = """
params: { class: null }
stages:
  flows:
    sql: SELECT * REPLACE (CASE WHEN label = ${class} AND split IS NOT NULL THEN 'test' ELSE split END AS split) FROM FLOWS
  detector: { train: { on: flows, false_alarms: 0.01 } }
  scored: { score: { on: flows, model: detector } }
"""


def flowsieve(folder: str, *arguments: str | Path) -> str:
    done = subprocess.run([BINARY, *arguments], cwd=folder, capture_output=True, text=True)
    return done.stdout if done.returncode == 0 else sys.exit(done.stderr)


def run(folder: str, pipeline: str, *options: str, **params: object) -> tuple[pd.DataFrame, list[str], float]:
    """`scored`, the flow's own columns that the model reads, and the seconds that the run took."""
    start = time.perf_counter()
    flowsieve(folder, "run", pipeline, *options, *(f"--set={key}={value}" for key, value in params.items()))
    seconds = time.perf_counter() - start
    flowsieve(folder, "sql", "COPY (SELECT * FROM scored ORDER BY row_id) TO 'scored.parquet'")
    features = json.loads(flowsieve(folder, "models", "show", "detector"))["features"]
    return pd.read_parquet(f"{folder}/scored.parquet"), [name for name in features if not name.endswith(CONTEXT)], seconds


def encoded(train: pd.DataFrame, test: pd.DataFrame, features: list[str]) -> tuple[np.ndarray, np.ndarray]:
    return matrices(train[features].assign(y=0), test[features])


def peers(train: pd.DataFrame, test: pd.DataFrame, features: list[str], seed: int) -> dict[str, np.ndarray]:
    (x, x_test), (classes, y) = encoded(train, test, features), np.unique(train.label.to_numpy(str), return_inverse=True)
    predictions = {}
    for suffix, weights in (("", None), (", weighted", compute_sample_weight("balanced", y))):
        predictions[f"XGBoost{suffix}"] = XGBClassifier(random_state=seed).fit(x, y, sample_weight=weights).predict(x_test)
        forest = RandomForestClassifier(n_jobs=-1, random_state=seed, class_weight="balanced" if suffix else None)
        predictions[f"Forest{suffix}"] = forest.fit(x, y).predict(x_test)
    return {name: classes[predicted] for name, predicted in predictions.items()}


def scores(truth: np.ndarray, predicted: np.ndarray) -> list[float]:
    """Accuracy, macro F1, binary accuracy and false alarms."""
    benign, passed = truth == "benign", predicted == "benign"
    return [
        (truth == predicted).mean(),
        f1_score(truth, predicted, average="macro"),
        (benign == passed).mean(),
        1 - passed[benign].mean(),
    ]


def row(*cells: object) -> None:
    print("|", " | ".join(f"{100 * cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def benchmark(data: Path, pipeline: str) -> None:
    """The peers have no use for validation rows, and so train on them too."""
    results, times, shares = defaultdict(list), [], []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as folder:
            rows, features, seconds = run(folder, pipeline, data=data / FOLDERS[pipeline], seed=seed)
        train, test = rows[rows.split.isin(["train", "validation"])], rows[rows.split == "test"]
        keys = pd.util.hash_pandas_object(rows[features], index=False)
        is_new, truth = ~keys[test.index].isin(keys[rows.split == "train"]).to_numpy(), test.label.to_numpy(str)
        # As in accuracy.py. Most of KDD99's training rows are copies.
        train = train.drop_duplicates([*features, "label"]) if pipeline == "kdd99" else train
        for name, predicted in {"`sieve`": test.predicted.to_numpy(str), **peers(train, test, features, seed)}.items():
            results[name].append(scores(truth, predicted) + scores(truth[is_new], predicted[is_new]))
        times.append(seconds)
        shares.append(is_new.mean())
    print(f"\n{pipeline}: {len(test)} test rows, {np.mean(shares):.1%} unrepeated; {min(times):.0f} to {max(times):.0f} s a run")
    row(
        "Model",
        *(f"{part}{name}" for part in ("", "Unrepeated: ") for name in ("accuracy", "macro F1", "binary", "false alarms")),
    )
    for name, each in results.items():
        row(name, *np.mean(each, 0))
    row("`sieve`, deviation", *np.std(results["`sieve`"], 0))


def unseen(data: Path) -> None:
    """One class at a time has no training or validation rows. Each model gets the threshold at which it flags
    as many benign test rows as `sieve` does, so the comparison is exact. `sieve` has its defaults, a budget of 1% and seed 0."""
    for pipeline in ("ton-iot", "cicids2017"):
        print(f"\n{pipeline}")
        row("Class left out", "Its rows", "False alarms", "`sieve`", "XGBoost")
        with tempfile.TemporaryDirectory() as folder:
            flowsieve(folder, "run", pipeline, f"--set=data={data / FOLDERS[pipeline]}", "--until", "flows")
            flows = f"{pipeline.replace('-', '_')}.flows"
            Path(folder, "unseen.yaml").write_text(UNSEEN.replace("FLOWS", flows))
            attacks = json.loads(
                flowsieve(folder, "sql", "--json", f"SELECT DISTINCT label FROM {flows} WHERE label <> 'benign' ORDER BY 1")
            )
            results = []
            for name in (attack["label"] for attack in attacks):
                rows, features, _ = run(folder, "unseen.yaml", **{"class": name})
                train, test = rows[rows.split.isin(["train", "validation"])], rows[rows.split == "test"]
                (x, x_test), (classes, y) = (
                    encoded(train, test, features),
                    np.unique(train.label.to_numpy(str), return_inverse=True),
                )
                harmless = XGBClassifier(random_state=0).fit(x, y).predict_proba(x_test)[:, list(classes).index("benign")]
                benign, hidden, flagged = test.label == "benign", test.label == name, test.predicted != "benign"
                cut = np.sort(harmless[benign])[flagged[benign].sum()]
                results.append([flagged[benign].mean(), flagged[hidden].mean(), (harmless[hidden] < cut).mean()])
                row(f"`{name}`", hidden.sum(), *results[-1])
            row("Mean", "", *np.mean(results, 0))


def unlabelled(data: Path) -> None:
    """The labels are kept from the pipeline, and joined again afterwards."""
    row("Data", "`most_dropped`", "Attacks flagged", "Benign rows flagged")
    log = gzip.decompress(next((data / "iot-23").iterdir()).read_bytes())
    for source, most_dropped in [("iot-23", "default"), ("iot-23", "0.95"), ("simulated", "default"), ("simulated", "0")]:
        results = []
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as folder:
                if source == "simulated":
                    # Seed 0 chose the defaults.
                    flowsieve(
                        folder, "simulate", "--attack-percent=1", f"--seed={seed + 1}", "--flows=300000", "--output=in.parquet"
                    )
                else:
                    Path(folder, "in.log").write_bytes(log)
                flowsieve(folder, "ingest", "in.parquet" if source == "simulated" else "in.log", "--into", "truth")
                flowsieve(folder, "sql", "COPY (SELECT * FROM truth ORDER BY row_id) TO 'truth.parquet'")
                truth = pd.read_parquet(f"{folder}/truth.parquet")
                truth.drop(columns=["row_id", "source_file", "sensor", *truth.filter(like="label")]).to_parquet(
                    f"{folder}/hidden.parquet"
                )
                given = {} if most_dropped == "default" else {"detector.settings.novelty.most_dropped": most_dropped}
                rows, _, _ = run(folder, "table", data="hidden.parquet", seed=seed, **given)
            benign, flagged = (truth.label == "benign")[rows.split == "test"], (rows.predicted != "benign")[rows.split == "test"]
            results.append([flagged[~benign].mean(), flagged[benign].mean()])
        row(source, most_dropped, *np.mean(results, 0))


if __name__ == "__main__":
    for part in sys.argv[2:] or [*FOLDERS, "unseen", "unlabelled"]:
        folder = Path(sys.argv[1]).resolve()
        benchmark(folder, part) if part in FOLDERS else {"unseen": unseen, "unlabelled": unlabelled}[part](folder)
