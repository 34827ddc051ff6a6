"""Sets a Tofino up for the program in this directory, over BF-RT: entries, mirror sessions and recirculation.

Run it where Intel's `bfrt_grpc` package can be imported, once bf_switchd runs the compiled program.
"""

import argparse
import importlib
import json
import secrets
import sys
from pathlib import Path
from typing import Any

# An object of bfrt_grpc, which declares no types.
Untyped = Any

PORTS_PER_PIPE = 128
ENTRIES_PER_CALL = 1024
# Tofino 2 cuts a mirrored frame only at a multiple of this.
CUT_BYTES = 4


def port_list(text: str) -> list[int]:
    return [int(port) for port in text.split(",")]


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ports", type=port_list, required=True, help="device ports that traffic arrives on, as 0,4")
    parser.add_argument("--report-port", type=int, required=True, help="the device port that `p4cep watch` is on")
    parser.add_argument("--switch", default="localhost:50052", help="the address of bf_switchd")
    parser.add_argument("--device", type=int, default=0)
    parser.add_argument("--keep-state", action="store_true", help="only change the entries")
    return parser.parse_args()


def loop_port_of(ports: list[int], within_pipe: int) -> int:
    pipes = sorted({port // PORTS_PER_PIPE for port in ports})
    if len(pipes) > 1:
        sys.exit(
            f"error: these ports are in the pipes {pipes}, and each pipe has state of its own, so a key that came "
            f"through two would have two histories; choose the ports and the report port from one pipe"
        )
    loop_port = pipes[0] * PORTS_PER_PIPE + within_pipe
    if loop_port in ports:
        sys.exit(f"error: port {loop_port} is the one that packets go round by; choose another")
    return loop_port


class Chip:
    def __init__(self, address: str, device: int) -> None:
        self.client: Untyped = importlib.import_module("bfrt_grpc.client")
        interface = self.client.ClientInterface(address, client_id=0, device_id=device)
        self.program = interface.bfrt_info_get()
        interface.bind_pipeline_config(self.program.p4_name_get())
        self.target = self.client.Target(device_id=device, pipe_id=0xFFFF)

    def key(self, table: Untyped, fields: dict[str, Any]) -> Untyped:
        parts = ((name, value if isinstance(value, list) else [value]) for name, value in fields.items())
        return table.make_key([self.client.KeyTuple(name, *value) for name, value in parts])

    def data(self, table: Untyped, fields: dict[str, Any], action: str | None = None) -> Untyped:
        kinds = {bool: "bool_val", str: "str_val", int: "val"}
        values = [self.client.DataTuple(name, **{kinds[type(value)]: value}) for name, value in fields.items()]
        return table.make_data(values, action)

    def fill(self, name: str, entries: list[dict[str, Any]]) -> None:
        table = self.program.table_get(name)
        table.entry_del(self.target)
        for start in range(0, len(entries), ENTRIES_PER_CALL):
            keys, data = [], []
            for entry in entries[start : start + ENTRIES_PER_CALL]:
                priority = {"$MATCH_PRIORITY": entry["priority"]} if "priority" in entry else {}
                keys.append(self.key(table, entry["key"] | priority))
                data.append(self.data(table, entry["data"], entry["action"]))
            table.entry_add(self.target, keys, data)

    def admit(self, ports: list[int], loop_port: int) -> None:
        entries = [
            {"key": {"port": port}, "action": "Ingress.admit", "data": {"loop_port": loop_port}} for port in ports
        ]
        self.fill("Ingress.ports", entries)


def main() -> None:
    arguments = read_arguments()
    bundle = json.loads(Path(__file__).with_name("entries.json").read_text())
    ports = sorted({*arguments.ports, arguments.report_port})
    loop_port = loop_port_of(ports, bundle["loop_port"])
    chip = Chip(arguments.switch, arguments.device)
    try:
        mark = chip.program.table_get(f"Egress.p4cep_{bundle['program']}")
    except KeyError:
        sys.exit(f"error: the chip does not run the program {bundle['program']}; compile this bundle's .p4 and load it")

    epoch = secrets.randbits(32)
    if arguments.keep_state:
        epoch = next(mark.default_entry_get(chip.target))[0].to_dict()["epoch"]
    else:
        chip.admit([], loop_port)
        for register in bundle["registers"]:
            chip.program.table_get(register).entry_del(chip.target)
    for copies in bundle["tables"]:
        for name in copies["tables"]:
            chip.fill(name, copies["entries"])
    header = {"epoch": epoch, "entries_id": bundle["entries_id"]}
    mark.default_entry_set(chip.target, chip.data(mark, header, "Egress.head_report"))
    if arguments.keep_state:
        return

    sessions = [
        {
            "key": {"$sid": session["id"]},
            "action": "$normal",
            "data": {
                "$direction": "EGRESS",
                "$session_enable": True,
                "$ucast_egress_port": arguments.report_port,
                "$ucast_egress_port_valid": True,
                "$max_pkt_len": session["bytes"] + CUT_BYTES,
            },
        }
        for session in bundle["mirror_sessions"]
    ]
    chip.fill("$mirror.cfg", sessions)
    loops = chip.program.table_get(f"{bundle['family']}.pktgen.port_cfg")
    loops.entry_mod(
        chip.target, [chip.key(loops, {"dev_port": loop_port})], [chip.data(loops, {"recirculation_enable": True})]
    )
    chip.admit([loop_port, *ports], loop_port)


if __name__ == "__main__":
    main()
