"""How large input may be. Each limit lies well above real use, and docs/data.md states it."""

from lfd.common.errors import LfdError

LINE_CHARACTERS = 2**24  # Atari-HEAD adds 14,000 for each second that the player pauses
PICTURE_SIDE = 4096
PICTURE_BYTES = 2**26
EPISODE_STEPS = 2_000_000  # nine hours at 60 frames a second
TABLE_ROWS = 20_000_000
WHOLE_FILE_BYTES = 2**30  # of what must be read at once: a pickle, JSON, a column
ARCHIVE_BYTES = 500 * 10**9  # all of AGC unpacks to 98 GB
ARCHIVE_GRACE_BYTES, ARCHIVE_RATIO = 10**9, 300


def check_limit(place: object, what: str, amount: int, limit: int) -> None:
    if amount > limit:
        raise LfdError(
            f"{place}: {what} is over the limit of {limit:,}; "
            "check that it is a recording, and split it if so"
        )


def check_steps(place: object, steps: int) -> None:
    check_limit(place, "the number of steps", steps, EPISODE_STEPS)


def check_rows(place: object, rows: int) -> None:
    check_limit(place, "the number of rows", rows, TABLE_ROWS)


def check_bytes(place: object, size: int) -> None:
    check_limit(place, "the size in bytes", size, WHOLE_FILE_BYTES)
