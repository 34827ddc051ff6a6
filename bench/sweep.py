"""Times every operator, reader, output format and command, on small and large inputs, and prints one table.

Usage: sweep.py [--no-bmv2] [WORD]...   Words pick the jobs whose names hold one.
"""

import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import inputs
from inputs import STREAM, clicks, rewritten, text, trades
from measure import CORES, OUTPUT, P4CEP, ROOT, Command, best, heading, made, report, run

SMALL = 1000
LARGE = 2_000_000
ON_BMV2 = 20_000
ON_REFERENCE = 50_000
BOOKING = (ROOT / "workloads/clicks/booking.cep").read_text()
NO_ROWS = "select * from trades where volume = 0 and price = 0;"
BY_SYMBOL = "from trades group by symbol"


@dataclass
class Job:
    name: str
    query: str
    # The arguments that give so many inputs.
    arguments: Callable[[int], Command]
    # Whether the job tells anything about an engine. Readers and printers are the same for all.
    on_each_engine: bool = False
    # How many times as costly as others its inputs are, which makes them fewer.
    weight: int = 1


def csv(rows: int) -> list[str | Path]:
    return [f"trades={trades('csv', rows)}"]


def with_table(symbols: int, rows: int) -> Command:
    source = trades("csv", rows, symbols)
    names = rewritten(
        f"names-{rows}-{symbols}.csv",
        source,
        lambda all: "".join(f"{name},900\n" for name in sorted({row.split(",")[1] for row in all.split("\n")[1:-1]})),
    )
    return [f"trades={source}", f"limits={names}"]


def operators() -> Iterator[Job]:
    def rare(values: str, window: str = "") -> str:
        return f"select symbol, {values} as x {BY_SYMBOL} {window} having x = 0;"

    for name, query in {
        "Filter": "select * from trades where volume > 990000 and price > 100;",
        "Arithmetic": "select time from trades where round(price * volume / (volume + 7), 2) + volume mod 11 = 0;",
        "Running sum": rare("sum(volume)"),
        "`avg` and `ewma`": rare("avg(price) + ewma(price, 0.1)"),
        "`approx_count_distinct`": rare("approx_count_distinct(volume)"),
        "`prev`": rare("price + prev(price, 5)"),
        "`window size 1000`, sum": rare("sum(volume)", "window size 1000"),
        "`window size 1000`, max": rare("max(volume)", "window size 1000"),
        "`tumbling size 100`": rare("max(volume)", "window tumbling size 100"),
        "`tumbling until`": rare("sum(volume)", "window tumbling until volume > 900000"),
        "`tumbling 5 minutes`": rare("max(volume)", "window tumbling 5 minutes"),
        "`sliding 1 hour every 1 minute`": rare("max(volume)", "window sliding 1 hour every 1 minute"),
        "Pattern over records": "DEFINE D AS (price < PREV(price)), U AS (price > PREV(price)) "
        "PATTERN dip (D{8,} U) FROM trades PARTITION BY symbol WITHIN 5 minutes",
        "Join with a stream": "select symbol, price as quote from trades to large where volume > 9000;"
        "select time from trades asof join large on large.symbol = trades.symbol where quote = 0;",
        "`union` and `decouple`": "select * from trades to a where volume > 990000;"
        "select * from trades to b where volume < 5; union a and b to c; decouple c to company by symbol;",
        "`repeat`, 4 steps": "select x from (select x from trades repeat 4 times as step "
        "carry x = price then x + step) where x = 0;",
    }.items():
        yield Job(name, STREAM + query, csv, on_each_engine=True)
    table = f"{STREAM}TABLE limits (symbol TEXT(8), ceiling UINT32, PRIMARY KEY (symbol));"
    join = f"{table} select time from trades join limits on limits.symbol = trades.symbol where volume = ceiling;"
    yield Job("Join with a table", join, partial(with_table, 100), on_each_engine=True)
    yield Job("Join with a table, a million keys", join, partial(with_table, 1_000_000))
    for name, query in {
        "Running sum": rare("sum(volume)"),
        "`tumbling 5 minutes`": rare("max(volume)", "window tumbling 5 minutes"),
    }.items():
        yield Job(f"{name}, a million keys", STREAM + query, lambda rows: [trades("csv", rows, 1_000_000, 5000)])


def patterns() -> Iterator[Job]:
    yield Job("booking.cep, Common log", BOOKING, lambda lines: [clicks("common", lines)], on_each_engine=True)
    yield Job("booking.cep, a million clients", BOOKING, lambda lines: [clicks("common", lines, 1_000_000)])
    for name, regexes in inputs.regex_sets().items():
        query = inputs.query_of(regexes)
        yield Job(f"Full payloads, {name}", query, lambda n: [inputs.full_capture(n)], len(regexes) < 10, weight=20)


def readers() -> Iterator[Job]:
    def changed(
        name: str, kind: str, change: Callable[[str], str], encoding: str = "utf-8"
    ) -> Callable[[int], Command]:
        return lambda rows: [rewritten(f"{name}-{rows}.{kind}", trades(kind, rows), change, encoding)]

    def german(all: str) -> str:
        return re.sub(r"(\d{4})-(\d\d)-\d\d", r"23.\2.\1", all.replace(",", ";").replace(".", ","))

    def shuffled(all: str) -> str:
        return re.sub(r'\{("time":"[^"]*[02468]"),(.*)\}', r"{\2,\1}", all).replace('{"time"', '{"id":1,"time"', 1)

    def as_pcapng(packets: int) -> Command:
        source = clicks("pcap", packets // 2)
        return [made(f"{source.name}ng", lambda path: run(["editcap", "-F", "pcapng", source, path]))]

    def named(lines: int) -> Command:
        change = partial(re.sub, r"(?m)^(\S+)", r"host-\1.example.org")
        return [rewritten(f"named-{lines}.log", clicks("common", lines), change)]

    for name, arguments in {
        "CSV": csv,
        "CSV, all quoted": changed("quoted", "csv", partial(re.sub, "[^,\n]+", r'"\g<0>"')),
        "CSV, `23.01.2024` and decimal commas": changed("german", "csv", german),
        "CSV, UTF-16": changed("wide", "csv", str, "utf-16"),
        "CSV, gzip": lambda rows: [inputs.packed(trades("csv", rows))],
        "CSV, two files merged": lambda rows: csv(rows // 2) * 2,
        "JSON Lines": lambda rows: [trades("jsonl", rows)],
        "JSON Lines, keys in changing order": changed("shuffled", "jsonl", shuffled),
        "JSON, an indented array": changed("indented", "jsonl", inputs.indented),
    }.items():
        yield Job(name, STREAM + NO_ROWS, arguments)
    yield Job("CSV, undeclared", NO_ROWS, csv)
    yield Job("JSON Lines, undeclared", NO_ROWS, lambda rows: [trades("jsonl", rows)])
    yield Job("Combined log", BOOKING, lambda lines: [clicks("combined", lines)], weight=2)
    yield Job("Log with host names", BOOKING, named)
    yield Job("Log, gzip", BOOKING, lambda lines: [inputs.packed(clicks("common", lines))])
    yield Job("Log, two files merged", BOOKING, lambda lines: [clicks("common", lines // 2)] * 2)
    yield Job("pcap", BOOKING, lambda packets: [clicks("pcap", packets // 2)], weight=2)
    if shutil.which("editcap"):
        yield Job("pcapng", BOOKING, as_pcapng, weight=2)


def printers() -> Iterator[Job]:
    def to_files(rows: int) -> Command:
        return [*csv(rows), "--output-dir", OUTPUT]

    def printed(kind: str, rows: int) -> Command:
        return [*csv(rows), "--format", kind]

    for kind in ("jsonl", "csv", "table"):
        yield Job(f"Every row as `{kind}`", STREAM + "select * from trades;", partial(printed, kind), kind == "jsonl")
    yield Job("Every row to 100 files", STREAM + "decouple trades to company by symbol;", to_files)
    every_line = "DEFINE A AS (Payload = /^GET/) PATTERN p (A)"
    yield Job("A row for every log line", every_line, lambda lines: [clicks("common", lines)])


def time_job(job: Job, on_bmv2: bool) -> None:
    def command(count: int, *options: str) -> Command:
        return [P4CEP, "run", text("sweep.cep", job.query), *job.arguments(count), *options]

    def rate(count: int, *options: str) -> str:
        return f"{count / best(command(count, *options)).seconds / 1e6:.3g}"

    large, reference, switch = LARGE // job.weight, "", ""
    if job.on_each_engine:
        reference = rate(ON_REFERENCE // job.weight, "--on", "reference", "--threads", "1")
    if job.on_each_engine and on_bmv2:
        done = run(command(ON_BMV2 // job.weight, "--on", "bmv2"))
        switch = f"{done.figure(r'([0-9.]+) s of the switch') / done.figure(r'([0-9]+) inputs') * 1e6:.0f}"
    one, every = best(command(large, "--threads", "1")), best(command(large))
    rates = [f"{large / done.seconds / 1e6:.3g}" for done in (one, every)]
    small = f"{best(command(SMALL)).seconds * 1000:.0f}"
    report(job.name, small, *rates, f"{one.seconds / every.seconds:.2f}", f"{every.megabytes:.0f}", reference, switch)


def time_commands(chosen: Callable[[str], bool]) -> None:
    thousand = text("thousand.cep", inputs.query_of(inputs.regex_sets()["1,000 paths"]))
    booking, road = "workloads/clicks/booking.cep", "workloads/linear-road/linear_road.cep"
    with tempfile.TemporaryDirectory() as scratch:
        commands: dict[str, list[Command]] = {
            "check": [[query] for query in (booking, road, thousand)],
            "explain": [[query] for query in (booking, road, thousand)],
            "gen": [[query, "-o", f"{scratch}/{Path(query).stem}"] for query in (booking, road, thousand)],
        }
        for name, each in commands.items():
            if chosen(f"`{name}`"):
                times = [f"{best([P4CEP, name, *arguments]).seconds * 1000:.0f}" for arguments in each]
                report(f"`{name}`: booking.cep, Linear Road, 1,000 paths", ", ".join(times), *[""] * 6)
        if chosen("`replay --write`"):
            run([P4CEP, "gen", booking, "-o", f"{scratch}/replayed"])
            replay: Command = [P4CEP, "replay", f"{scratch}/replayed", "--write", f"{scratch}/out.pcap"]
            small, large = (best([*replay, clicks("common", lines)]) for lines in (SMALL, LARGE))
            cells = [f"{small.seconds * 1000:.0f}", f"{LARGE / large.seconds / 1e6:.3g}", "", ""]
            report("`replay --write`, Common log", *cells, f"{large.megabytes:.0f}", "", "")


if __name__ == "__main__":
    words = [word for word in sys.argv[1:] if word != "--no-bmv2"]
    with_bmv2 = "--no-bmv2" not in sys.argv and all(map(shutil.which, ("p4c-bm2-ss", "simple_switch")))

    def is_chosen(name: str) -> bool:
        return not words or any(word in name for word in words)

    heading("Job", "Small, ms", "1 thread, M/s", f"{CORES} threads, M/s", "Gain", "MB", "Reference, M/s", "BMv2, us")
    for one_job in (*operators(), *patterns(), *readers(), *printers()):
        if is_chosen(one_job.name):
            time_job(one_job, with_bmv2)
    time_commands(is_chosen)
