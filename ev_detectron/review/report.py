"""The report of a run: one page, with the images that most need a look first."""

import os
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from ..conditioning.doubt import priority
from ..conditioning.regions import CONFIDENT_SCORE
from ..labelling.exports.summary import Lists
from ..outputs.pages import render
from ..outputs.pictures import PANEL_GAP

REPORT = "report.html"


def card_priority(card: dict[str, Any]) -> float:
    """The `priority` of an image, by its "doubt", "energy" and "expected" errors, if it has any."""
    alarm = max((card[key] for key in ("doubt", "energy") if key in card), default=0.0)
    return priority(sum(card["expected"].values()) if "expected" in card else None, alarm)


def review_page(
    results: Iterable[dict[str, Any]], lists: Lists, method: str, min_score: float | None = None
) -> bytes:
    """The report's HTML."""
    cards = sorted(map(_card, results), key=lambda card: -card_priority(card))
    verbs = [change["verb"] for card in cards for change in card["changes"]]
    return render(
        "review/review.html",
        method=method,
        cards=cards,
        conditioned=sum(card["conditioning"] == "conditioned" for card in cards),
        accepted=sum(card["conditioning"] == "accepted" for card in cards),
        totals={verb: verbs.count(verb) for verb in ("added", "removed", "relabelled")},
        lists={title: (n, lines) for title, (n, lines) in lists.items() if n},
        gap=PANEL_GAP,
        objects=[card for card in cards if "expected" in card],
        min_score=min_score,
        confident_score=CONFIDENT_SCORE,
    )


def _card(result: dict[str, Any]) -> dict[str, Any]:
    image, review = result["image"], result["review"]
    card = {k: image[k] for k in ("conditioning", "readings", "doubt", "energy") if k in image}
    card |= {**review, "name": image["file_name"]}
    card["caption"] = next((a["caption"] for a in result["annotations"] if "caption" in a), None)
    if "picture" in card:
        card["picture"] = quote(os.fsencode(card["picture"]))
    return card
