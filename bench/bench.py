"""Times p4cep beside its peers, and prints one table. docs/benchmarks.md gives the method.

Usage: bench.py [clicks] [streams] [compile] [bmv2] [linear-road] [linear-road-bmv2]
"""

import os
import random
import struct
import sys
import tempfile
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from measure import (
    DATA,
    P4CEP,
    RELEASE,
    REPEATS,
    ROOT,
    Command,
    best,
    compare,
    generated,
    has_programs,
    made,
    python_peer,
    report,
    run,
)

BOOKING = "workloads/clicks/booking.cep"
LINEAR_ROAD = "workloads/linear-road/linear_road.cep"
PAGES = ["/form1.html", "/form2.html", "/form3.html", "/confirm.html", "/thankyou1.html"]
ROWS = 4_000_000
ON_BMV2 = 200_000
CLICKS = RELEASE / "examples" / "make_clicks"
TRADES = RELEASE / "examples" / "make_trades"


def clicks() -> None:
    steps = ["/cart.html", "/checkout.html", "/paid.html"]
    for clients in (10_000, 100_000):
        log = generated(f"funnel-{clients}.log", CLICKS, f"{' '.join(steps)} --requests {ROWS} --clients {clients}")
        tests = ", ".join(f"path = '{step}'" for step in steps)
        # The fastest of four ways tried for ClickHouse to read a log. The line number orders a second's requests.
        query = f"""select sum(n) from (select sequenceCount('(?1)(?2)(?3)')(number, {tests}) as n from (
            select splitByChar(' ', line, 7) as words, words[1] as host, words[7] as path,
            toUInt32(rowNumberInAllBlocks()) as number from file('{log}', LineAsString))
            where path in {tuple(steps)} group by host)
            settings max_threads = 1, max_parsing_threads = 1, input_format_parallel_parsing = 0"""
        script = f"chdb.query('select 1'); t = time.time(); n = chdb.query({query!r}); print(time.time() - t, n)"
        ours = best([P4CEP, "run", "workloads/clicks/funnel.cep", log])
        compare(
            f"Funnel, {ROWS:,} log lines, {clients:,} clients", ROWS, ours, "ClickHouse", python_peer("chdb", script)
        )
    capture = booking_capture()
    if has_programs("Capture", "tshark"):
        ours, peer = best([P4CEP, "run", BOOKING, capture]), run(["tshark", "-r", capture, "-Y", "http.request"])
        peer.lines = ours.lines
        compare("booking.cep, a capture of 600,000 packets", 600_000, ours, "tshark", peer)


def booking_capture() -> Path:
    return generated("booking.pcap", CLICKS, f"{' '.join(PAGES)} --format pcap --requests 300000")


def trades(kind: str) -> Path:
    return made(
        f"trades.{kind}",
        lambda path: run(["sh", "-c", '"$0" --rows $1 --format $2 > "$3"', TRADES, str(ROWS), kind, path]),
    )


def streams() -> None:
    columns = "{time: 'TIMESTAMP', symbol: 'VARCHAR', price: 'DECIMAL(12, 4)', volume: 'UINTEGER'}"
    for kind, reader in (("csv", "read_csv"), ("jsonl", "read_json")):
        query = f"""copy (select symbol, time_bucket(interval 5 minutes, time) as start, min(price), max(price),
            count(*), sum(volume) from {reader}('{trades(kind)}', columns = {columns}) group by all)
            to '{DATA / "duckdb.out"}' (format json)"""
        script = f"duckdb.sql('set threads = 1'); t = time.time(); n = duckdb.execute({query!r}).fetchone()[0]\n"
        ours = best([P4CEP, "run", "workloads/streams/bars.cep", trades(kind)])
        peer = python_peer("duckdb", script + "print(time.time() - t, n)")
        compare(f"Five-minute bars, {ROWS:,} rows of {kind}", ROWS, ours, "DuckDB", peer)


def compiling() -> None:
    chosen = random.Random(1)
    predicates = [rf"P{n} AS (Payload = /(GET|POST) \/{chosen.randbytes(4).hex()}\/\d+\.html/)" for n in range(100)]
    patterns = ["PATTERN m{} (P{} P{}+ [P{} P{}]? P{})".format(n, *chosen.sample(range(100), 5)) for n in range(100)]
    large = made("hundred.cep", lambda path: path.write_text("\n".join(["DEFINE", *predicates, *patterns])))
    for job, query in (("booking.cep", BOOKING), ("100 predicates and 100 patterns", large)):
        with tempfile.TemporaryDirectory() as bundle:
            report(f"`gen`, {job}", f"{best([P4CEP, 'gen', str(query), '-o', bundle]).seconds * 1000:.0f} ms")


def bare_switch(program: Path, capture: Path, packets: int, *commands: str) -> float:
    """Microseconds of CPU for each packet."""
    command: Command = [
        "unshare",
        "-rn",
        sys.executable,
        ROOT / "bench" / "bmv2.py",
        str(packets),
        program,
        capture,
        *commands,
    ]
    return min(float(run(command).first_line) for _ in range(REPEATS)) / packets * 1e6


def on_bmv2(arguments: Command, empty: Command) -> tuple[float, float]:
    """Microseconds of CPU for each input: in the switch, and in p4cep. A run on no input gives the start-up."""
    runs = [run([P4CEP, "run", *given, "--on", "bmv2"]) for given in [empty, empty, *[arguments] * REPEATS]]
    costs = [(one.figure(r"([\d.]+) s of the switch's CPU"), one.figure(r"([\d.]+) s of p4cep's")) for one in runs[1:]]
    switch, own = min(costs[1:], key=sum)
    inputs = runs[-1].figure(r"(\d+) inputs")
    return (switch - costs[0][0]) / inputs * 1e6, (own - costs[0][1]) / inputs * 1e6


def head(name: str, lines: Iterator[str], count: int) -> Path:
    return made(name, lambda path: path.write_text("".join(islice(lines, count))))


def page_requests() -> Iterator[str]:
    chosen, reached = random.Random(1), [0] * 5000
    while True:
        client = chosen.randrange(len(reached))
        step = reached[client]
        reached[client] = (step + 1) % len(PAGES) if chosen.random() < 0.8 else 0
        yield f"10.0.{client // 250}.{client % 250} GET {PAGES[step]} HTTP/1.1\r\nHost: www.example.com\r\n\r\n"


def write_capture(path: Path, packets: Iterator[tuple[bytes, int, bytes]]) -> None:
    """Each packet is its source address, its IP protocol and what follows the IP header."""
    with path.open("wb") as file:
        file.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1))
        for source, protocol, body in packets:
            ip = struct.pack(">BBHIBBH4s4B", 0x45, 0, 20 + len(body), 0, 64, protocol, 0, source, 10, 9, 0, 1)
            frame = bytes(12) + b"\x08\x00" + ip + body
            file.write(struct.pack("<IIII", 1_700_000_000, 0, len(frame), len(frame)) + frame)


def bmv2() -> None:
    if not has_programs("BMv2", "p4c-bm2-ss", "simple_switch"):
        return

    def segments() -> Iterator[tuple[bytes, int, bytes]]:
        for sequence, line in enumerate(islice(page_requests(), ON_BMV2)):
            client, _, request = line.partition(" ")
            tcp = struct.pack(">HHIIBBHI", 40000, 80, sequence, 0, 0x50, 0x18, 65535, 0)
            yield bytes(map(int, client.split("."))), 6, tcp + request.encode()

    pages, nothing = made("pages.pcap", lambda path: write_capture(path, segments())), head("empty", iter([]), 0)
    drop = bare_switch(made("drop.json", lambda path: run(["p4c-bm2-ss", "bench/drop.p4", "-o", path])), pages, ON_BMV2)
    with trades("csv").open() as lines:
        records = head("few-trades.csv", lines, ON_BMV2 + 1)
    for job, query, source in (
        ("a request for a page", BOOKING, pages),
        ("a filter", "workloads/streams/large_trades.cep", records),
    ):
        switch, _ = on_bmv2([query, source], [query, nothing])
        report(f"BMv2, {job}", f"{switch:.1f} us", f"parse and drop: {drop:.1f} us", f"{switch / drop:.2f}x the cost")


def expressway() -> Path:
    return generated("expressway", RELEASE / "linear-road", "generate")


def linear_road() -> None:
    askers = generated("expressway-askers", RELEASE / "linear-road", "generate --askers-only")
    for job, folder in (("the askers' toll history", askers), ("full histories", expressway())):
        tables = [f"toll_history={folder}/toll-history.dat", f"segment_history={folder}/segment-history.dat"]
        ours = best([P4CEP, "run", LINEAR_ROAD, folder / "trace.dat", *tables])
        events = ours.figure(r"(\d+) inputs") / 1e6
        report(f"Linear Road, {events:.1f} M events from text, {job}", f"{ours.seconds:.1f} s, {ours.megabytes:.0f} MB")
    in_memory = run([RELEASE / "examples" / "from_memory", LINEAR_ROAD, askers / "trace.dat", *tables])
    report("Linear Road, from packets in memory", in_memory.first_line.strip())


def linear_road_on_bmv2() -> None:
    if not has_programs("Linear Road on BMv2", "p4c-bm2-ss", "simple_switch"):
        return
    with (expressway() / "trace.dat").open() as lines:
        reports = head(
            "reports.dat", islice((line for line in lines if line.startswith("0,")), 3_000_000, None), ON_BMV2
        )

    def peer_packets() -> Iterator[tuple[bytes, int, bytes]]:
        for line in reports.read_text().splitlines():
            report_fields = struct.pack(">BHIBBBBB", *map(int, line.split(",")[:8]))
            yield bytes([10, 0, 0, 2]), 17, struct.pack(">HHHH", 1235, 1234, 8 + len(report_fields), 0) + report_fields

    program, commands = os.environ.get("LINEAR_ROAD_PEER"), os.environ.get("LINEAR_ROAD_PEER_COMMANDS")
    peer = None
    if program and commands:
        peer = bare_switch(
            Path(program), made("peer.pcap", lambda path: write_capture(path, peer_packets())), ON_BMV2, commands
        )
    nothing = head("empty", iter([]), 0)
    tables = [f"toll_history={nothing}", f"segment_history={nothing}"]
    for job, batch in (("batched", "255"), ("one event a packet", "1")):
        switch, own = on_bmv2([LINEAR_ROAD, reports, *tables, "--batch", batch], [LINEAR_ROAD, nothing, *tables])
        ours = f"{switch:.1f} us in the switch + {own:.1f} us in p4cep"
        if peer is None:
            report(f"Linear Road on BMv2, {job}", ours, "SKIPPED: set LINEAR_ROAD_PEER and LINEAR_ROAD_PEER_COMMANDS")
        else:
            report(
                f"Linear Road on BMv2, {job}", ours, f"hand-written P4: {peer:.1f} us", f"{peer / (switch + own):.1f}x"
            )


BENCHMARKS: dict[str, Callable[[], None]] = {
    "clicks": clicks,
    "streams": streams,
    "compile": compiling,
    "bmv2": bmv2,
    "linear-road": linear_road,
    "linear-road-bmv2": linear_road_on_bmv2,
}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(BENCHMARKS):
        sys.exit(__doc__)
    DATA.mkdir(parents=True, exist_ok=True)
    print("| Job | p4cep | Peer | Ratio |\n|---|---|---|---|")
    for name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[name]()
