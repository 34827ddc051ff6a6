"""Runs commands and prints results, for every benchmark."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RELEASE = ROOT / "target" / "release"
P4CEP = RELEASE / "p4cep"
DATA = Path(os.environ.get("P4CEP_BENCH_DATA", ROOT / "target" / "bench"))
REPEATS = int(os.environ.get("P4CEP_BENCH_REPEATS", "3"))

Command = Sequence[str | Path]


@dataclass
class Run:
    seconds: float
    cpu_seconds: float
    megabytes: float
    lines: int
    first_line: str
    errors: str

    def figure(self, pattern: str) -> float:
        """A number from the closing summary."""
        found = re.search(pattern, self.errors)
        if not found:
            sys.exit(f"no {pattern} in: {self.errors}")
        return float(found[1])


def run(command: Command) -> Run:
    with tempfile.TemporaryFile(dir=DATA) as output, tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=errors, cwd=ROOT)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        errors.seek(0)
        said = errors.read().decode()
        if status:
            sys.exit(f"{' '.join(map(str, command))} failed: {said}")
        output.seek(0)
        first = output.readline()
        lines = bool(first) + sum(piece.count(b"\n") for piece in iter(lambda: output.read(1 << 20), b""))
        return Run(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, lines, first.decode(), said)


def best(command: Command) -> Run:
    return min((run(command) for _ in range(REPEATS)), key=lambda one: one.seconds)


def made(name: str, make: Callable[[Path], object]) -> Path:
    """An input, which is made once and kept."""
    DATA.mkdir(parents=True, exist_ok=True)
    path = DATA / name
    if not path.exists():
        partial = DATA / f"partial-{name}"
        make(partial)
        partial.rename(path)
    return path


def generated(name: str, program: Path, arguments: str) -> Path:
    return made(name, lambda path: run([program, *arguments.split(), "-o", path]))


def report(job: str, ours: str, peer: str = "", ratio: str = "") -> None:
    print(f"| {job} | {ours} | {peer} | {ratio} |", flush=True)


def has_programs(job: str, *names: str) -> bool:
    missing = [name for name in names if not shutil.which(name)]
    if missing:
        report(job, f"SKIPPED: {', '.join(missing)} not on PATH")
    return not missing


def python_peer(module: str, script: str) -> Run | None:
    """Runs a script that prints its query's seconds and row count, which leaves the peer's start-up out."""
    if subprocess.run([sys.executable, "-c", f"import {module}"], capture_output=True, check=False).returncode:
        return None
    runs = [run([sys.executable, "-c", f"import time, {module}\n{script}"]) for _ in range(REPEATS)]
    for one in runs:
        one.seconds, one.lines = float(one.first_line.split()[0]), int(one.first_line.split()[1])
    return min(runs, key=lambda one: one.seconds)


def compare(job: str, items: int, ours: Run, peer_name: str, peer: Run | None) -> None:
    figure = f"{items / ours.seconds / 1e6:.1f} M/s, {ours.megabytes:.0f} MB"
    if peer is None:
        report(job, figure, f"SKIPPED: {peer_name} is not installed")
        return
    if peer.lines != ours.lines:
        sys.exit(f"{job}: {ours.lines} rows, but {peer.lines} from {peer_name}")
    report(job, figure, f"{peer_name}: {items / peer.seconds / 1e6:.3g} M/s", f"{peer.seconds / ours.seconds:.1f}x")
