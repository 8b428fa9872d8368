"""The time zone database, from the `tzdata` package that the builder puts beside the guest."""

import io
import os
import zlib

_FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "tzdata")

files: dict[str, bytes] = {}


def store() -> None:
    distinct: dict[bytes, bytes] = {}
    with open(f"{_FOLDER}/zones") as keys:
        for key in keys.read().split():
            with open(f"{_FOLDER}/zoneinfo/{key}", "rb") as file:
                packed = zlib.compress(file.read())
            files[key] = distinct.setdefault(packed, packed)


def open_zone(key: str) -> io.BytesIO:
    return io.BytesIO(zlib.decompress(files[key]))
