"""Stands in for Intel's client. It checks each call against the compiler's bfrt.json, and prints each entry."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Fields = dict[str, Any]


# What the chip has from before: a port and two mirror sessions.
EARLIER = {"$PORT": [{"$DEV_PORT": (132, None)}], "$mirror.cfg": [{"$sid": (1, None)}, {"$sid": (77, None)}]}


class BfruntimeRpcException(Exception):
    pass


class Target:
    def __init__(self, device_id: int, pipe_id: int) -> None:
        self.device = (device_id, pipe_id)


class KeyTuple:
    def __init__(self, name: str, value: int, mask: int | None = None) -> None:
        self.name, self.value, self.mask = name, value, mask


class DataTuple:
    def __init__(self, name: str, val: int | None = None, bool_val: bool = False, str_val: str = "") -> None:
        self.name, self.value = name, (str_val or bool_val) if val is None else val


def by_name(fields: list[Fields]) -> dict[str, Fields]:
    return {field["name"]: field for field in fields}


def fits(value: int, field: Fields) -> bool:
    return 0 <= value < 1 << field["type"].get("width", 32)


class Table:
    """The chip's own tables are in no program's schema, so they have none and take anything."""

    def __init__(self, name: str, schema: Fields | None) -> None:
        self.name, self.schema, self.keys = name, schema, set(map(str, EARLIER.get(name, [])))

    def make_key(self, parts: list[KeyTuple]) -> Fields:
        if self.schema:
            fields = by_name(self.schema["key"])
            assert {part.name for part in parts} == set(fields), (self.name, list(fields))
            for part in parts:
                field = fields[part.name]
                assert (part.mask is None) == (field["match_type"] == "Exact"), (self.name, part.name)
                assert fits(part.value, field) and fits(part.mask or 0, field), (self.name, part.name)
        return {part.name: (part.value, part.mask) for part in parts}

    def make_data(self, values: list[DataTuple], action: str | None = None) -> Fields:
        if self.schema:
            fields = by_name(by_name(self.schema["action_specs"])[action or ""]["data"])
            assert {value.name for value in values} == set(fields), (self.name, action, list(fields))
            assert all(fits(int(value.value), fields[value.name]) for value in values), (self.name, action)
        return {value.name: value.value for value in values}

    def entry_get(self, _target: Target, keys: list[Fields], _flags: Fields) -> Iterator[Fields]:
        for key in keys:
            if str(key) not in self.keys:
                raise BfruntimeRpcException(f"{self.name} has no {key}")
            yield key

    def entry_del(self, _target: Target, keys: list[Fields] | None = None) -> None:
        deleted = self.keys if keys is None else set(map(str, keys))
        assert deleted <= self.keys, f"{self.name} lacks a key"
        for key in deleted:
            print(self.name, key, "deleted")
        self.keys -= deleted

    def entry_add(self, target: Target, keys: list[Fields], data: list[Fields]) -> None:
        expected = len(self.keys) + len(keys)
        self.keys.update(map(str, keys))
        assert len(self.keys) == expected, f"{self.name} has a key twice"
        assert not self.schema or expected <= self.schema["size"], f"{self.name} is full"
        self.entry_mod(target, keys, data)

    def entry_mod(self, _target: Target, keys: list[Fields], data: list[Fields]) -> None:
        for key, values in zip(keys, data, strict=True):
            print(self.name, key, values)

    def default_entry_set(self, _target: Target, data: Fields) -> None:
        assert self.schema and not self.schema["has_const_default_action"], self.name
        print(self.name, data)


class ClientInterface:
    def __init__(self, _address: str, client_id: int, device_id: int) -> None:
        self.client = (client_id, device_id)
        self.schemas = by_name(json.loads(Path("bfrt.json").read_text())["tables"])

    def bfrt_info_get(self) -> "ClientInterface":
        return self

    def p4_name_get(self) -> str:
        return "query"

    def bind_pipeline_config(self, name: str) -> None:
        assert name == self.p4_name_get()

    def table_get(self, name: str) -> Table:
        is_fixed = name in ("$PORT", "$mirror.cfg", "tf1.pktgen.port_cfg", "tf2.pktgen.port_cfg")
        return Table(name, None if is_fixed else self.schemas[f"pipe.{name}"])
