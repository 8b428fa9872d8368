"""Carries dicts whose keys are not text across the wall, where JSON would make them text.

The host and the guest both run this file, so it imports nothing.
"""

TAG = "$items"


def pack(value: object) -> object:
    if isinstance(value, list | tuple):
        return [pack(each) for each in value]
    if not isinstance(value, dict):
        return value
    return pack_outermost({key: pack(each) for key, each in value.items()})


def pack_outermost(table: "dict[object, object]") -> object:
    if TAG not in table and all(isinstance(key, str) for key in table):
        return table
    return {TAG: [[key, each] for key, each in table.items()]}


def unpack(value: object) -> object:
    """Raises `ValueError` if an entry would be lost."""
    if isinstance(value, list):
        return [unpack(each) for each in value]
    if not isinstance(value, dict):
        return value
    items = value.get(TAG)
    is_packed = len(value) == 1 and isinstance(items, list)
    if not (is_packed and all(isinstance(each, list) and len(each) == 2 for each in value[TAG])):
        return {key: unpack(each) for key, each in value.items()}
    table = {_key(key): unpack(each) for key, each in value[TAG]}
    if len(table) < len(value[TAG]):
        raise ValueError("two keys of a dict are the same as data")
    return table


def _key(key: object) -> object:
    if isinstance(key, list):
        return tuple(map(_key, key))
    return str(key) if isinstance(key, dict) else key
