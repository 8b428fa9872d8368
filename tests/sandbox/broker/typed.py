"""Tools and their types, for the tests of tools by name."""

import asyncio
import enum
import threading
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated

from pydantic import BaseModel, Field, RootModel

from fumehood import Policy
from fumehood.sandbox.broker import stubs
from fumehood.sandbox.broker.signatures import by_name
from tests.waiting import PATIENCE

GATHER = "import asyncio\nawait asyncio.gather(*({} for n in range({})))"


def patient(**keys):
    return Policy(**{"timeout": PATIENCE} | keys)


def last_line(result):
    return result.stderr.strip().splitlines()[-1]


class Size(enum.Enum):
    SMALL = "s"


@dataclass
class Item:
    """One line of an order."""

    name: str
    price: Decimal
    photo: bytes = b"\xff"


class Order(BaseModel):
    items: list[Item]
    day: date


def place(
    order: Order, size: Size, /, count: Annotated[int, Field(gt=0)] = 1, *, gift: bool = False
):
    """Place an order."""
    return repr((order.items[0].price, order.day, size, count, gift))


async def find(customer: str) -> list[Order]:
    return [Order(items=[Item("pen", Decimal("1.10"))], day=date(2026, 1, 2))]


FOUND = [{"items": [{"name": "pen", "price": "1.10", "photo": b"\xff"}], "day": "2026-01-02"}]


class Meeting:
    """A call returns only once `size` are under way. `most` is the most there ever were."""

    def __init__(self, size):
        self._barrier, self._lock = threading.Barrier(size, timeout=PATIENCE), threading.Lock()
        self._now = self.most = 0

    def attend(self, n=0):
        with self._lock:
            self._now += 1
            self.most = max(self.most, self._now)
        self._barrier.wait()
        with self._lock:
            self._now -= 1
        return n

    async def attend_async(self, n):
        return await asyncio.to_thread(self.attend, n)


def called(function, /, *positional, **named):
    (tool,) = by_name([function]).values()
    return tool(**tool.convert(tool.bind(list(positional), named)))


def declared(function):
    return stubs.stubs(by_name([function]).values(), "python")


class Tree(RootModel[list["Tree"]]):
    pass
