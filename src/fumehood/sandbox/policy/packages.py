"""Which installed packages a WebAssembly guest can import."""

from fumehood.sandbox.policy.reading import Place


def read_packages(value: object, place: Place) -> tuple[str, ...]:
    return tuple(where.text(each) for where, each in place.items(value))
