"""How well HyperIDS detects, beside the model `xgboost` on the same splits.

Usage: papers.py DATA_DIR [PIPELINE...]. Prints a Markdown table. SEEDS is the number of seeds, 5 by default.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from detection import FOLDERS, SEEDS, row, run
from sklearn.metrics import f1_score

PIPELINES = ("ton-iot", "bot-iot", "cicids2017")


def calibration_error(confidence: np.ndarray, is_right: np.ndarray, bins: int = 15) -> float:
    return abs(np.bincount(np.minimum(confidence * bins, bins - 1).astype(int), confidence - is_right)).sum() / len(confidence)


def measure(data: Path, pipeline: str, model: str, seed: int) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        rows, features, seconds = run(folder, pipeline, data=data / FOLDERS[pipeline], model=model, seed=seed)
    test = rows[rows.split == "test"]
    truth, predicted = test.label.to_numpy(str), test.predicted.to_numpy(str)
    f1 = [f1_score(truth, predicted, average=average) for average in ("weighted", "macro")]
    error = calibration_error(test.confidence.to_numpy(), truth == predicted)
    return [(truth == predicted).mean(), *f1, error, len(features), seconds]


def report(pipeline: str, name: str, runs: list[list[float]]) -> None:
    means, deviations, (*_, features, seconds) = np.mean(runs, 0), np.std(runs, 0), np.transpose(runs)
    rates = [f"{100 * means[nth]:.2f}" + f" ± {100 * deviations[nth]:.2f}" * (len(runs) > 1) for nth in range(3)]
    row(f"`{pipeline}`", name, *rates, f"{means[3]:.4f}", f"{features.mean():.0f}", f"{seconds.max():.0f} s")


def main(data: Path, pipelines: list[str]) -> None:
    row("Pipeline", "Model", "Accuracy", "Weighted F1", "Macro F1", "ECE", "Features", "Longest run")
    for pipeline in pipelines or PIPELINES:
        for model in ("hyperids", "xgboost"):
            report(pipeline, f"`{model}`", [measure(data, pipeline, model, seed) for seed in SEEDS])


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
