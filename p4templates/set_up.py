"""Sets a Tofino up for the program in this directory, over BF-RT: entries, ports, mirror sessions and the loop.

Run it where Intel's `bfrt_grpc` package can be imported, once bf_switchd runs the compiled program.
"""

import argparse
import importlib
import json
import os
import re
import secrets
import sys
from pathlib import Path
from typing import Any

# An object of bfrt_grpc, which declares no types.
Untyped = Any

PORTS_PER_PIPE = 128
ENTRIES_PER_CALL = 1024
# The port writes a checksum over the last bytes of a mirrored copy. The driver of Tofino 2 allows for that itself.
CHECKSUM_BYTES = {"tf1": 4, "tf2": 0}
ADDRESS_BITS = 48
BROADCAST = (1 << ADDRESS_BITS) - 1
KEY_FILE = "operator.key"
SPEEDS = ["1G", "10G", "25G", "40G", "50G", "100G", "200G", "400G"]
CORRECTIONS = {"none": "BF_FEC_TYP_NONE", "fc": "BF_FEC_TYP_FIRECODE", "rs": "BF_FEC_TYP_REED_SOLOMON"}


def port_list(text: str) -> list[int]:
    return [int(port) for port in text.split(",")]


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ports", type=port_list, required=True, help="device ports that traffic arrives on, as 0,4")
    parser.add_argument("--report-port", type=int, required=True, help="the device port that `p4cep watch` is on")
    parser.add_argument("--speed", choices=SPEEDS, default="100G", help="of those ports that are not set up yet")
    parser.add_argument("--fec", choices=CORRECTIONS, help="their error correction: rs from 25G up but for 40G")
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
        sys.exit(f"error: port {loop_port} is the one that recirculates packets; choose another")
    return loop_port


def read_key() -> tuple[int, int]:
    """The addresses of the operator's frames, and those of reports. They are drawn if the bundle has none."""
    path = Path(os.environ.get("P4CEP_KEY_FILE") or Path(__file__).with_name(KEY_FILE))
    try:
        if not path.exists():
            drawn = (b"\x02" + secrets.token_bytes(5) for _ in range(3))
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
                print(*(address.hex(":") for address in drawn), file=file)
            print(f"wrote {path}; `watch` and `replay` need it in their copy of the bundle", file=sys.stderr)
        addresses = path.read_text(errors="replace").lower().split()
    except OSError as error:
        sys.exit(f"error: cannot keep the operator's key in {path}: {error.strerror}")
    if len(addresses) != 3 or not all(re.fullmatch("[0-9a-f][26ae](:[0-9a-f]{2}){5}", word) for word in addresses):
        sys.exit(f"error: {path} holds no key; delete it, and a new one is drawn")
    destination, source, reporter = (int(word.replace(":", ""), 16) for word in addresses)
    return destination << ADDRESS_BITS | source, BROADCAST << ADDRESS_BITS | reporter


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

    def has(self, table: Untyped, key: Untyped) -> bool:
        try:
            return bool(list(table.entry_get(self.target, [key], {"from_hw": False})))
        except self.client.BfruntimeRpcException:
            return False

    def bring_up(self, port: int, speed: str, correction: str) -> None:
        """A port that someone has set up keeps its settings."""
        table = self.program.table_get("$PORT")
        key, enabled = self.key(table, {"$DEV_PORT": port}), {"$PORT_ENABLE": True}
        if self.has(table, key):
            table.entry_mod(self.target, [key], [self.data(table, enabled)])
            return
        settings = {"$SPEED": f"BF_SPEED_{speed}", "$FEC": CORRECTIONS[correction], **enabled}
        try:
            table.entry_add(self.target, [key], [self.data(table, settings)])
        except self.client.BfruntimeRpcException as error:
            sys.exit(f"error: the chip refuses port {port} with --speed {speed} and --fec {correction}: {error}")

    def mirror(self, session: int, port: int, frame_bytes: int) -> None:
        """Other sessions may serve other programs, and stay."""
        table = self.program.table_get("$mirror.cfg")
        key = self.key(table, {"$sid": session})
        if self.has(table, key):
            table.entry_del(self.target, [key])
        settings = {
            "$direction": "EGRESS",
            "$session_enable": True,
            "$ucast_egress_port": port,
            "$ucast_egress_port_valid": True,
            "$max_pkt_len": frame_bytes,
        }
        table.entry_add(self.target, [key], [self.data(table, settings, "$normal")])

    def admit(self, ports: list[int], loop_port: int, operator: int) -> None:
        """A tagged frame counts only if it has the operator's addresses."""
        whole = (1 << 2 * ADDRESS_BITS) - 1
        kinds = [{"tagged": 0, "addresses": [0, 0]}, {"tagged": 1, "addresses": [operator, whole]}]
        admitted = {"priority": 1, "action": "Ingress.admit", "data": {"loop_port": loop_port}}
        entries = [{"key": {"port": port, **kind}, **admitted} for port in ports for kind in kinds]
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

    operator, reports = read_key()
    epoch = secrets.randbits(32)
    if arguments.keep_state:
        running = next(mark.default_entry_get(chip.target))[0].to_dict()
        if running["addresses"] != reports:
            sys.exit(f"error: the chip has another key; copy its {KEY_FILE} to this bundle, or leave out --keep-state")
        epoch = running["epoch"]
    else:
        chip.admit([], loop_port, operator)
        for register in bundle["registers"]:
            chip.program.table_get(register).entry_del(chip.target)
    for copies in bundle["tables"]:
        for name in copies["tables"]:
            chip.fill(name, copies["entries"])
    header = {"epoch": epoch, "entries_id": bundle["entries_id"], "addresses": reports}
    mark.default_entry_set(chip.target, chip.data(mark, header, "Egress.head_report"))
    if arguments.keep_state:
        return

    for session in bundle["mirror_sessions"]:
        chip.mirror(session["id"], arguments.report_port, session["bytes"] + CHECKSUM_BYTES[bundle["family"]])
    correction = arguments.fec or ("none" if arguments.speed in ("1G", "10G", "40G") else "rs")
    for port in ports:
        chip.bring_up(port, arguments.speed, correction)
    loops = chip.program.table_get(f"{bundle['family']}.pktgen.port_cfg")
    loops.entry_mod(
        chip.target, [chip.key(loops, {"dev_port": loop_port})], [chip.data(loops, {"recirculation_enable": True})]
    )
    chip.admit([loop_port, *ports], loop_port, operator)


if __name__ == "__main__":
    main()
