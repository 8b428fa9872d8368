"""Days, always in UTC."""

import datetime

from fumehood._base.errors import FumehoodError


def today() -> datetime.date:
    return datetime.datetime.now(datetime.UTC).date()


def parse_as_of(text: str | None) -> datetime.date | None:
    """The value of `--as-of`."""
    if text is None:
        return None
    try:
        date = datetime.date.fromisoformat(text.strip())
    except ValueError:
        raise FumehoodError(f"--as-of {text!r} is not a date, such as 2026-05-21") from None
    # One day of slack, for those who live east of Greenwich.
    if date > today() + datetime.timedelta(days=1):
        raise FumehoodError(f"--as-of {date} is in the future")
    return date


def day_of(timestamp: str) -> datetime.date:
    """The day of an RFC 3339 time."""
    moment = datetime.datetime.fromisoformat(timestamp)
    return (moment.astimezone(datetime.UTC) if moment.tzinfo else moment).date()
