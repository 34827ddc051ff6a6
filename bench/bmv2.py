"""Measures the CPU time that a simple_switch spends on the packets of a capture, flat out or paced, whichever is less.

It must run in a network namespace of its own, because simple_switch listens on every interface:
    unshare --user --map-root-user --net python3 bench/bmv2.py PACKETS PROGRAM.json CAPTURE [CLI_COMMANDS]
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import BinaryIO

BURST = 32
PCAP_HEADER_BYTES = 24


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / 100


def feed(capture: Path, pipe: BinaryIO, pause: float) -> None:
    """With a pause after each burst, few packets wait in the switch, as when `p4cep run` feeds it."""
    packets = capture.read_bytes()
    start = PCAP_HEADER_BYTES
    while start < len(packets):
        end = start
        for _ in range(BURST):
            end += 16 + int.from_bytes(packets[end + 8 : end + 12], "little")
        pipe.write(packets[start:end])
        start = end
        time.sleep(pause)


def measure(program: Path, capture: Path, commands: Path | None, pause: float) -> float:
    with tempfile.TemporaryDirectory() as scratch, capture.open("rb") as packets:
        header = packets.read(PCAP_HEADER_BYTES)
        Path(f"{scratch}/b_in.pcap").write_bytes(header)
        os.mkfifo(f"{scratch}/a_in.pcap")
        arguments = ["--use-files", "0", "-i", "0@a", "-i", "1@b", "--notifications-addr", "ipc://notes"]
        with (
            open(f"{scratch}/a_in.pcap", "r+b", buffering=0) as pipe,
            subprocess.Popen(["simple_switch", *arguments, program], cwd=scratch, stdout=subprocess.DEVNULL) as switch,
        ):
            try:
                pipe.write(header)
                while socket.socket().connect_ex(("127.0.0.1", 9090)):
                    if switch.poll() is not None:
                        sys.exit("simple_switch did not start")
                    time.sleep(0.1)
                time.sleep(0.2)
                if commands:
                    subprocess.run(["simple_switch_CLI"], input=commands.read_bytes(), check=True, capture_output=True)
                before = last = cpu_seconds(switch.pid)
                feed(capture, pipe, pause)
                while (now := cpu_seconds(switch.pid)) > last + 0.011:
                    last = now
                    time.sleep(0.3)
                return now - before
            finally:
                switch.kill()


if __name__ == "__main__":
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    paths = [Path(argument).resolve() for argument in sys.argv[2:]]
    given = (paths[0], paths[1], paths[2] if len(paths) > 2 else None)
    flat_out = measure(*given, pause=0)
    print(min(flat_out, measure(*given, pause=flat_out / int(sys.argv[1]) * BURST)))
