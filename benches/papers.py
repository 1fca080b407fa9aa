"""How well HyperIDS detects, beside the model `xgboost` on the same splits.

Usage: papers.py DATA_DIR [PART...], where a part is a pipeline's name, `ablation` or a preset's name.
Prints Markdown tables. SEEDS is the number of seeds, 5 by default; the ablation and the presets have seed 0.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from detection import FOLDERS, SEEDS, row, run
from sklearn.metrics import f1_score

PIPELINES = ("ton-iot", "bot-iot", "cicids2017")
PRESETS = ("paper_small", "paper")
LEFT_OUT = [["gqpso"], ["hypergraph"], ["transformer"], ["gate"], ["hypergraph", "transformer"], ["catboost"], ["xgboost"]]
LEFT_OUT += [["meta_learner"], ["catboost", "xgboost"]]


def calibration_error(confidence: np.ndarray, is_right: np.ndarray, bins: int = 15) -> float:
    return abs(np.bincount(np.minimum(confidence * bins, bins - 1).astype(int), confidence - is_right)).sum() / len(confidence)


def measure(data: Path, pipeline: str, model: str, seed: int, **settings: str) -> list[float]:
    own = {f"detector.settings.{model}.{key}": value for key, value in settings.items()}
    with tempfile.TemporaryDirectory() as folder:
        rows, features, seconds = run(folder, pipeline, data=data / FOLDERS[pipeline], model=model, seed=seed, **own)
    test = rows[rows.split == "test"]
    truth, predicted = test.label.to_numpy(str), test.predicted.to_numpy(str)
    f1 = [f1_score(truth, predicted, average=average) for average in ("weighted", "macro")]
    error = calibration_error(test.confidence.to_numpy(), truth == predicted)
    return [(truth == predicted).mean(), *f1, error, len(features), seconds]


def report(pipeline: str, name: str, runs: list[list[float]]) -> None:
    means, deviations, (*_, features, seconds) = np.mean(runs, 0), np.std(runs, 0), np.transpose(runs)
    rates = [f"{100 * means[nth]:.2f}" + f" ± {100 * deviations[nth]:.2f}" * (len(runs) > 1) for nth in range(3)]
    row(f"`{pipeline}`", name, *rates, f"{means[3]:.4f}", f"{features.mean():.0f}", f"{seconds.max():.0f} s")


def main(data: Path, parts: list[str]) -> None:
    row("Pipeline", "Model", "Accuracy", "Weighted F1", "Macro F1", "ECE", "Features", "Longest run")
    for part in parts or [*PIPELINES, "ablation"]:
        if part == "ablation":
            for off in [[], *LEFT_OUT]:
                name = "Without " + " and ".join(f"`{switch}`" for switch in off) if off else "Whole"
                report("cicids2017", name, [measure(data, "cicids2017", "hyperids", 0, **dict.fromkeys(off, "false"))])
        elif part in PRESETS:
            report("cicids2017", f"`{part}`", [measure(data, "cicids2017", "hyperids", 0, preset=part)])
        else:
            for model in ("hyperids", "xgboost"):
                report(part, f"`{model}`", [measure(data, part, model, seed) for seed in SEEDS])


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
