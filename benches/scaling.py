"""Times ingest on inputs of two sizes, the second ten times the first, and prints a table.

Usage: scaling.py DATA_DIR. BENCH_SEED chooses the inputs, which take up to 8 GB of the temporary folder.
"""

import struct
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import inputs
import numpy as np
from compare import SEED, command


def capture(data: Path, out: Path, packets: int, rng: np.random.Generator) -> None:
    inputs.capture(data, out / "capture.pcap", packets, rng)


def flood(data: Path, out: Path, packets: int, rng: np.random.Generator) -> None:
    """100,000 SYNs a second, each from another address, so that none times out."""
    ip_and_tcp = struct.pack(">BBHIBBHII", 0x45, 0, 40, 0, 64, 6, 0, 0, 0x0A000001) + struct.pack(">HH8xBB6x", 1, 80, 0x50, 2)
    records = np.tile(np.frombuffer(struct.pack("<4I", 0, 0, 40, 40) + ip_and_tcp, "<u4"), (packets, 1))
    records[:, 0], records[:, 1] = np.divmod(1_700_000_000 * 10**6 + 10 * np.arange(packets), 10**6)
    records[:, 7] = rng.permutation(packets).astype("<u4") * np.uint32(2_654_435_761)
    with (out / "flood.pcap").open("wb") as file:
        file.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 101))
        records.tofile(file)


Writer = Callable[[Path, Path, int, np.random.Generator], None]
CASES: list[tuple[Writer, int]] = [(capture, 5_000_000), (flood, 1_000_000), (inputs.zeek, 1_000_000)]


def main() -> None:
    print("| Input | Records | Time | Peak memory |\n|---|---|---|---|", flush=True)
    for write, smaller in CASES:
        for records in (smaller, 10 * smaller):
            with tempfile.TemporaryDirectory() as folder:
                # A child's peak memory starts from its parent's, so this process stays small.
                with ProcessPoolExecutor(1) as pool:
                    pool.submit(write, Path(sys.argv[1]), Path(folder), records, np.random.default_rng(int(SEED))).result()
                for file in sorted(Path(folder).iterdir()):
                    _, seconds, peak_mib, _ = command("ingest", str(file), "--into", "flows")
                    print(f"| {file.name} | {records:,} | {seconds:.2f} s | {peak_mib} MiB |", flush=True)


if __name__ == "__main__":
    main()
