"""The GPU tests and every GPU timing, in under eight minutes, written down as each ends.

    python benchmarks/gpu_report.py gpu-report.md

It makes up its own data, and needs neither Ray nor TorchRec. A part that fails or runs out of its time leaves
what it had printed, and the others go on.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

ROOT = Path(__file__).parent.parent


def parts(sets: str) -> list[tuple[str, int, str]]:
    """Each with its title, its seconds and Python's arguments. The seconds add up to 460."""
    return [
        ("Tests", 170, "-m pytest tests/training/test_gpu.py -v --tb=short -p no:cacheprovider"),
        ("Data", 40, f"benchmarks/shapes.py {sets} zhihu-shaped tenfold"),
        ("Rates", 130, f"benchmarks/gpu.py {sets}/zhihu-shaped"),
        ("Batch sizes", 120, f"benchmarks/batch_sizes.py {sets}/tenfold train.device=cuda"),
    ]


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if not torch.cuda.is_available():
        sys.exit("torch sees no GPU here.")
    environment, failed = os.environ | {"PYTHONUNBUFFERED": "1"}, False
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    with tempfile.TemporaryDirectory() as sets, open(sys.argv[1], "w", buffering=1) as report:
        report.write(f"# {torch.cuda.get_device_name()}, torch {torch.__version__}\n")
        for title, seconds, arguments in parts(sets):
            report.write(f"\n## {title}\n\n```\n")
            began, command = time.perf_counter(), [sys.executable, *arguments.split()]
            try:
                code = subprocess.call(
                    command, stdout=report, stderr=report, cwd=ROOT, env=environment, timeout=seconds
                )
                outcome = f"failed with code {code}" if code else "done"
            except subprocess.TimeoutExpired:
                outcome = "out of time"
            failed |= outcome != "done"
            print(line := f"{title}: {outcome}, after {time.perf_counter() - began:.0f} s.")
            report.write(f"```\n\n{line}\n")
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
