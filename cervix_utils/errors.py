"""Errors whose message is written for the user. The command line shows them without a traceback."""


class CervixError(Exception):
    """Something that the user can put right."""


class Unavailable(CervixError):
    """Cells or pretrained weights are not on this machine and could not be downloaded."""


def name_some(names: list[str], most: int = 10, between: str = ", ") -> str:
    """The first few names, and how many are left."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return between.join(names[:most]) + rest
