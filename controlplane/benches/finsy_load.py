"""Inserts the load benchmark's entries with finsy, and prints the seconds that took.

Arguments: HOST:PORT, the P4Info file, the JSON file and the number of entries.
"""

import asyncio
import sys
import time
from pathlib import Path

import finsy  # type: ignore[import-not-found, unused-ignore]
from finsy.proto import p4i  # type: ignore[import-not-found, unused-ignore]

BATCH = 2000


def entry(number: int) -> finsy.P4TableEntry:
    return finsy.P4TableEntry(
        "big",
        match=finsy.Match(bank=0, state=number // 256, symbol=(number % 256, 8)),
        action=finsy.Action("step", next=number % 65536),
    )


async def main() -> None:
    address, p4info, json, count = sys.argv[1:]
    schema = p4i.P4Info.FromString(Path(p4info).read_bytes())
    options = finsy.SwitchOptions(p4info=schema, p4blob=Path(json), device_id=0)
    entries = [entry(number) for number in range(int(count))]
    async with finsy.Switch("peer", address, options) as switch:
        start, start_cpu = time.perf_counter(), time.process_time()
        for first in range(0, len(entries), BATCH):
            await switch.insert(entries[first : first + BATCH])
        print(time.perf_counter() - start, time.process_time() - start_cpu)


asyncio.run(main())
