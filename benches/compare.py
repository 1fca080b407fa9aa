"""Times flowsieve beside the peers of speed.py, case by case in one run, and prints a table.

Usage: compare.py DATA_DIR [CASE...]. BENCH_SCALE and BENCH_SEED choose the inputs, as in inputs.py.
Our commands are timed whole, start-up included; the peers' start-up is not counted.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).resolve().parent
BINARY = os.environ.get("FLOWSIEVE_BINARY", str(HERE.parent / "target/release/flowsieve"))
SCALE, SEED = os.environ.get("BENCH_SCALE", "1"), os.environ.get("BENCH_SEED", "0")
# These slow numpy, and so would flatter us.
PEER_ENVIRONMENT = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}


class Timing(NamedTuple):
    step: str
    seconds: float
    peak_mib: int | None = None


def json_lines(*command: str | Path) -> list[dict[str, Any]]:
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=PEER_ENVIRONMENT, cwd=HERE.parent)
    return [json.loads(line) for line in done.stdout.splitlines()]


def command(*arguments: str) -> Timing:
    """The best of three runs, each in an empty folder."""
    runs = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            process = subprocess.Popen([BINARY, *arguments], cwd=folder, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            runs.append(Timing("", time.perf_counter() - start, usage.ru_maxrss // 1024))
            if status:
                sys.exit(f"flowsieve {' '.join(arguments)} failed")
    return min(runs)


def copy(query: str) -> Timing:
    return command("sql", f"COPY ({query}) TO 'out.parquet'")


def csv(inputs: Path) -> Iterator[Timing]:
    yield command("ingest", str(inputs / "flows.csv"), "--into", "flows")


def pcap(inputs: Path) -> Iterator[Timing]:
    yield command("ingest", str(inputs / "capture.pcap"), "--into", "flows")


def zeek_tsv(inputs: Path) -> Iterator[Timing]:
    yield command("ingest", str(inputs / "conn.log"), "--into", "flows")


def zeek_json(inputs: Path) -> Iterator[Timing]:
    yield command("ingest", str(inputs / "conn.json"), "--into", "flows")


def smote(inputs: Path) -> Iterator[Timing]:
    yield copy(f"SELECT * FROM smote('{inputs}/classes.parquet', rows => {int(1e6 * float(SCALE)) // 10})")


def knn(inputs: Path) -> Iterator[Timing]:
    yield copy(f"SELECT * FROM neighbors('{inputs}/points.parquet', k => 10)")


def gated_cnn(inputs: Path) -> Iterator[Timing]:
    for line in json_lines("cargo", "bench", "-q", "--bench", "gated_cnn", "--", inputs / "classes.parquet"):
        yield Timing(line["step"], line["seconds"])


CASES = {case.__name__: case for case in (csv, pcap, zeek_tsv, zeek_json, smote, knn, gated_cnn)}


def main() -> None:
    inputs = Path(BINARY).parents[1] / "bench-inputs" / f"{SCALE}-{SEED}"
    if not (inputs / "conn.json").exists():
        json_lines(sys.executable, HERE / "inputs.py", Path(sys.argv[1]).resolve(), inputs, SCALE, SEED)
    print("| Case | flowsieve | Peak memory | Fastest peer | Its time | Ratio |\n|---|---|---|---|---|---|", flush=True)
    for name in sys.argv[2:] or CASES:
        ours = list(CASES[name](inputs))
        peers = json_lines(sys.executable, HERE / "speed.py", inputs, name)
        for step, seconds, peak_mib in ours:
            peer = max((peer for peer in peers if step in peer["peer"]), key=lambda peer: peer["per_second"])
            memory = f"{peak_mib} MiB" if peak_mib else ""
            cells = [f"{name} {step}".strip(), f"{seconds:.2f} s", memory, peer["peer"], f"{peer['seconds']:.2f} s"]
            print("|", " | ".join(cells), f"| {peer['seconds'] / seconds:.1f}× |", flush=True)


if __name__ == "__main__":
    main()
