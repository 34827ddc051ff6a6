"""Checks the reference evaluator against DuckDB, on generated trades. Usage: against_duckdb.py P4CEP"""

import json
import random
import subprocess
import sys
import tempfile
from collections import Counter
from decimal import Decimal
from pathlib import Path

import duckdb

STREAM = "STREAM s (time UINT32, n UINT32, k TEXT(4), price DECIMAL(8, 2), size INT16);"
TABLE = "TABLE t (k TEXT(4), cap DECIMAL(8, 2), PRIMARY KEY (k));"
BY_KEY = "partition by k order by n"
CASES = [
    (
        (
            "select n, price * size - 3 as a, size mod 7 as b, case when size > 0 then k else 'no' end as c from s "
            "where not (price between 20 and 30) and (k in ('k1', 'k2') or size < 0)"
        ),
        (
            "select n, price * size - 3, (size % 7 + 7) % 7, case when size > 0 then k else 'no' end from s "
            "where not (price between 20 and 30) and (k in ('k1', 'k2') or size < 0)"
        ),
    ),
    (
        (
            "select k, window_start, count(*), sum(size), min(price), max(price), first(n), last(n) from s "
            "where size <> 0 group by k window tumbling 1 minute having count(*) > 1"
        ),
        (
            "select k, time // 60 * 60 as w, count(*), sum(size), min(price), max(price), min(n), max(n) from s "
            "where size <> 0 group by k, w having count(*) > 1"
        ),
    ),
    (
        "select k, window_start, sum(price), floor(mean(size)) from s group by k window sliding 50 s every 20 s",
        (
            "select k, w, sum(price), floor(sum(size) / count(*))::bigint from s "
            "join range(-40, 9000, 20) starts(w) on time >= w and time < w + 50 group by k, w"
        ),
    ),
    (
        "select n, s[1].price, sum(size), min(price) from s group by k window size 7",
        (
            "select n, first(price) over w, sum(size) over w, min(price) over w from s "
            f"window w as ({BY_KEY} rows 6 preceding) qualify count(*) over w = 7"
        ),
    ),
    (
        "select n, prev(price, 2), sum(size) from s group by k",
        f"select n, lag(price, 2) over w, sum(size) over w from s window w as ({BY_KEY})",
    ),
    (
        "select k, sum(price) from s group by k window tumbling size 5",
        (
            f"select k, sum(price) from (select *, (row_number() over ({BY_KEY}) - 1) // 5 as g from s) "
            "group by k, g having count(*) = 5"
        ),
    ),
    (
        f"{TABLE} select n, cap from s left join t on t.k = s.k and price > cap",
        "select n, cap from s left join t on t.k = s.k and price > cap",
    ),
    (
        "select * from s to big where size > 80; select s.n, big.price from s join big on big.k = s.k",
        "select s.n, big.price from s asof join (from s where size > 80) big on big.k = s.k and s.n >= big.n",
    ),
    (
        "union (select n from s where size > 50) and (select n from s where price > 50)",
        "select n from s where size > 50 union all select n from s where price > 50",
    ),
    (
        (
            "DEFINE D AS (price < PREV(price)), U AS (price > PREV(price)) "
            "PATTERN p (D D U) FROM s PARTITION BY k WITHIN 40 seconds; select n from p"
        ),
        (
            f"select n from s window w as ({BY_KEY}) qualify price > lag(price) over w and time - lag(time, 2) over w < 40 "
            "and lag(price) over w < lag(price, 2) over w and lag(price, 2) over w < lag(price, 3) over w"
        ),
    ),
]


def main(program: str, folder: Path) -> None:
    chosen, time, lines = random.Random(1), 0, []
    for number in range(3000):
        time += chosen.choice([0, 0, 1, 2, 7])
        lines.append(
            f"{time},{number},k{chosen.randrange(6)},{chosen.randrange(9000) / 100},{chosen.randrange(-99, 99)}\n"
        )
    (folder / "s.csv").write_text("".join(lines))
    (folder / "t.csv").write_text("k0,10\nk1,45.5\nk4,80\n")
    duckdb.sql("create table s (time bigint, n bigint, k text, price decimal(8, 2), size bigint)")
    duckdb.sql("create table t (k text, cap decimal(8, 2))")
    for name in "st":
        duckdb.sql(f"copy {name} from '{folder / name}.csv' (header false)")
    for query, sql in CASES:
        (folder / "query.cep").write_text(f"{STREAM} {query};")
        command = [
            program,
            "run",
            "query.cep",
            "s.csv",
            *(["t=t.csv"] if TABLE in query else []),
            "--on",
            "reference",
            "-q",
        ]
        printed = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout
        ours = Counter(tuple(json.loads(line, parse_float=Decimal).values())[1:] for line in printed.splitlines())
        theirs = Counter(duckdb.sql(sql).fetchall())
        if ours != theirs or not ours:
            sys.exit(f"{query}\nextra: {list(ours - theirs)[:3]}\nmissing: {list(theirs - ours)[:3]}")
    print(f"{len(CASES)} queries give DuckDB's rows")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(str(Path(sys.argv[1]).resolve()), Path(scratch))
