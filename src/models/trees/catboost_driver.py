"""Trains CatBoost for flowsieve, as only its Python package can.

Usage: FOLDER, which holds job.json and the arrays that it names, and gets model.json, model.cbm and curve.json.
Prints a line for each round, which also ends this process if flowsieve is gone.
"""

import json
import sys
from pathlib import Path

import catboost
import numpy as np


def pool(folder: Path, name: str, width: int) -> catboost.Pool:
    rows, labels, weights = (np.fromfile(folder / f"{name}.{part}", np.float32) for part in ("rows", "labels", "weights"))
    return catboost.Pool(rows.reshape(-1, width), labels.astype(np.int32), weight=weights)


class Progress:
    def after_iteration(self, _: object) -> bool:
        print(flush=True)
        return True


def main(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_text())
    rows, *validation = (pool(folder, name, job["width"]) for name in job["pools"])
    model = catboost.CatBoostClassifier(allow_writing_files=False, logging_level="Silent", **job["parameters"])
    model.fit(rows, eval_set=validation or None, callbacks=[Progress()])
    model.save_model(str(folder / "model.json"), format="json")
    model.save_model(str(folder / "model.cbm"))
    losses = {name: next(iter(metrics.values())) for name, metrics in model.get_evals_result().items()}
    (folder / "curve.json").write_text(json.dumps([losses["learn"], losses.get("validation", [])]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
