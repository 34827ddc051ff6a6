"""Measures the CPU time that a simple_switch spends on the packets of a capture.

It must run in a network namespace of its own, because simple_switch listens on every interface:
    unshare --user --map-root-user --net python3 bench/bmv2.py PROGRAM.json CAPTURE [CLI_COMMANDS]
"""

import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# The switch waits this long before it reads, which leaves time to fill its tables.
DELAY_SECONDS = 4
PCAP_HEADER_BYTES = 24


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / 100


def measure(program: Path, capture: Path, commands: Path | None) -> float:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copy(capture, f"{scratch}/a_in.pcap")
        with capture.open("rb") as packets:
            Path(f"{scratch}/b_in.pcap").write_bytes(packets.read(PCAP_HEADER_BYTES))
        arguments = ["--use-files", str(DELAY_SECONDS), "-i", "0@a", "-i", "1@b", "--notifications-addr", "ipc://notes"]
        with subprocess.Popen(["simple_switch", *arguments, program], cwd=scratch, stdout=subprocess.DEVNULL) as switch:
            try:
                while socket.socket().connect_ex(("127.0.0.1", 9090)):
                    if switch.poll() is not None:
                        sys.exit("simple_switch did not start")
                    time.sleep(0.1)
                started = time.monotonic()
                time.sleep(0.2)
                if commands:
                    subprocess.run(["simple_switch_CLI"], input=commands.read_bytes(), check=True, capture_output=True)
                before = last = cpu_seconds(switch.pid)
                if time.monotonic() - started > DELAY_SECONDS:
                    sys.exit("the tables took too long to fill")
                time.sleep(DELAY_SECONDS)
                while (now := cpu_seconds(switch.pid)) > last + 0.011:
                    last = now
                    time.sleep(0.3)
                return now - before
            finally:
                switch.kill()


if __name__ == "__main__":
    paths = [Path(argument).resolve() for argument in sys.argv[1:]]
    print(measure(paths[0], paths[1], paths[2] if len(paths) > 2 else None))
