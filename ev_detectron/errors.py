"""The error for problems that the user can fix."""

import difflib
from collections.abc import Iterable, Mapping

_MIN_SIMILARITY = 0.75


class InputError(ValueError):
    """Bad or missing input. Commands print the message alone, with no traceback."""


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` may be a misspelling of, whatever its case."""
    by_folded, word = {choice.casefold(): choice for choice in choices}, word.casefold()
    # Two swapped letters leave little in common in a short word.
    swapped = [choice for choice in by_folded if sorted(choice) == sorted(word)]
    near = swapped or difflib.get_close_matches(word, by_folded, n=1, cutoff=_MIN_SIMILARITY)
    return by_folded[near[0]] if near else None


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the `nearest` choice, or nothing if none is near."""
    near = nearest(word, choices)
    return f" Did you mean '{near}'?" if near else ""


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


def first_line(error: Exception) -> str:
    """Of an error's message, or else its class's name."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]
