"""The error for problems that the user can fix."""

import difflib
from collections.abc import Iterable, Mapping


class InputError(ValueError):
    """Bad or missing input. Commands print the message alone, with no traceback."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence naming the choice nearest to `word`, or nothing if there are no choices."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=0)
    return f" Did you mean '{by_folded[nearest[0]]}'?" if nearest else ""


def require(subject: str, demands: Mapping[str, object]) -> None:
    """Raise an `InputError` for the first false value of `demands`.

    The message is `subject` followed by that value's key.
    """
    for demand, met in demands.items():
        if not met:
            raise InputError(f"{subject}{demand}.")


def check_format_version(found: object, supported: int, source: str) -> None:
    """Refuse a stored format version that is missing or newer than `supported`."""
    if not isinstance(found, int) or found > supported:
        raise InputError(
            f"{source} has format version {found}, and this ev_detectron reads up to "
            f"{supported}. Upgrade ev_detectron."
        )
