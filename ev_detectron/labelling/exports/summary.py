"""Replacing all of a folder's final files together: the exports, the report and its pictures."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ...errors import InputError
from ..collection import MOST_LISTED
from ..migration.records import released_cards, with_words
from ..setups import Setup
from ..store import SUMMARY, Record, Store, digest
from .exporter import Export, Exporter, ExportOptions
from .pictures import presenter_at, redraw, review_at, shows_other_labels

# By title: how many things went wrong or were not used, and the first of them.
Lists = Mapping[str, tuple[int, Sequence[str]]]
# Further files of every export, by name. `review` adds the report. Each is made from the images'
# results, the lists, the method and the export's `min_score`.
PAGES: dict[str, Callable[[Iterable[dict[str, Any]], Lists, str, float | None], bytes]] = {}


def write_summary(
    store: Store,
    results: Store,
    setup: Setup,
    records: Mapping[str, Record],
    options: ExportOptions,
    *,
    unused: Lists,
    failed: Mapping[str, str],
    drops: Collection[str] = (),
) -> Export:
    """Export `records` from a locked `store`.

    Args:
        results: the store, or the view of it that holds them.
        unused: what the evidence files had in vain.
        failed: by image name, why it has no new result.
        drops: see `Store.commit`.
    """
    setup = setup.with_classes_of(records.values())
    exporter = Exporter(store, setup, list(records), options)
    export = exporter.draft(records, map(results.content, records))
    reasons = list((export.failed | dict(failed)).values())
    lists = {"Images that failed": (len(reasons), reasons[:MOST_LISTED]), **unused}
    outdated: dict[str, str] = {}
    for file, render in PAGES.items():
        reviews = _reviews(results, records, setup, options.min_score, outdated)
        page = render(reviews, lists, setup.method, options.min_score)
        store.scratch_file(SUMMARY, file).write_bytes(page)
    content = {**exporter.summary, "unused": unused, "corrections": corrections_digest(records)}
    results.commit(SUMMARY, [*PAGES, *exporter.drafted], content, kept=exporter.kept, drops=drops)
    if outdated:
        name, reason = next(iter(outdated.items()))
        export.notes.append(
            f"The report leaves out {len(outdated)} picture(s) that could not be drawn again "
            f"at this `min_score`, such as that of {name}. {reason}"
        )
    return export


def corrections_digest(records: Mapping[str, Record]) -> str:
    """Of the corrections that these results have had applied."""
    return digest({name: r["correction"] for name, r in records.items() if "correction" in r})


def _reviews(
    results: Store,
    records: Mapping[str, Record],
    setup: Setup,
    min_score: float | None,
    outdated: dict[str, str],
) -> Iterator[dict[str, Any]]:
    """Each image's result, with a complete "review" and a picture at `min_score`, or none.

    Args:
        outdated: gets the name of each picture that cannot be drawn again, and the reason.
    """
    cards = released_cards(results.folder, records.values())
    for name in records:
        review = (result := with_words(results.content(name), cards.get(name, {})))["review"]
        if "picture" in review and not results.has(name, review["picture"]):
            del review["picture"], review["panel"]
        presenter = presenter_at(setup, result, min_score)
        if shows_other_labels(presenter, result):
            try:
                redraw(presenter, result, records[name], results)
            except InputError as error:
                outdated[name] = str(error)
                del review["picture"], review["panel"]
        yield {**result, "review": review_at(presenter, result)}
