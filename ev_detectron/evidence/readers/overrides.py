"""Several sources for one image: they add up, and where they disagree the later one holds."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from ..class_names import ClassNames
from ..evidence import Evidence
from ..objects import Entry
from ..text.words import fold, singular


def override(earlier: Evidence, later: Evidence, classes: ClassNames | None = None) -> Evidence:
    """All that `later` says, and what `earlier` says that agrees with it.

    Args:
        classes: by which "sofa" and "couch" are known to be one class. Without them, only equal
            words meet.
    """
    words = _Words(classes)
    present = words.keys([*later.tags, *(name for name, n in later.counts.items() if n)])
    denied = [*later.absent_tags, *(name for name, n in later.counts.items() if not n)]
    # "No puppy" takes back the tag "puppy", and leaves the tag "dog".
    absent = words.keys(name for name in denied if not words.is_kind(name)) | set(map(fold, denied))
    present |= words.stated(later.tags, present=True)
    absent |= words.stated(later.tags, present=False) - present
    shown = Counter(words.key(entry["class"]) for entry in later.objects if "class" in entry)
    present |= shown.keys()

    def is_denied(name: str) -> bool:
        unlisted = later.tags_exhaustive and words.key(name) not in present
        keys = {fold(name), words.key(name), *words.stated([name], present=True)}
        return unlisted or bool(keys & absent)

    def count_holds(name: str, number: int) -> bool:
        if not number:
            return words.key(name) not in present
        recounted = any(
            words.recounts(other, count, name, number) for other, count in later.counts.items()
        )
        return not (is_denied(name) or recounted or number < shown[words.key(name)])

    limits = {words.key(name): n for name, n in later.counts.items() if not words.is_kind(name)}
    pointed = shown + Counter(words.key(entry.get("class", "")) for entry in earlier.objects)

    def object_holds(entry: Entry) -> bool:
        key = words.key(name := entry.get("class", ""))
        if name and (is_denied(name) or pointed[key] > limits.get(key, pointed[key])):
            return False
        rejections = (other for other in later.absent_objects if words.may_match(entry, other))
        return not any(_share_a_spot(entry, other) for other in (*later.objects, *rejections))

    def rejection_holds(entry: Entry) -> bool:
        return not any(_share_a_spot(entry, o) and words.may_match(entry, o) for o in later.objects)

    counts = {name: n for name, n in earlier.counts.items() if count_holds(name, n)}
    kept = replace(
        earlier,
        tags=[name for name in earlier.tags if not is_denied(name)],
        absent_tags=[name for name in earlier.absent_tags if words.key(name) not in present],
        counts={name: n for name, n in counts.items() if name not in later.counts},
        extra={key: value for key, value in earlier.extra.items() if key not in later.extra},
        objects=list(filter(object_holds, earlier.objects)),
        absent_objects=list(filter(rejection_holds, earlier.absent_objects)),
    )
    merged = kept.merge(later)
    if classes and earlier.captions and later.captions:
        # Among one source's captions, a mention overrules a denial. A tag overrules both.
        tagged = words.keys([*merged.tags, *merged.absent_tags, *merged.counts])
        tagged |= words.keys(entry.get("class", "") for entry in merged.objects)
        taken_back = sorted(_taken_back(earlier, later, classes) - tagged)
        merged = merged.merge(Evidence(absent_tags=[classes.names[i] for i in taken_back]))
    return merged


def _share_a_spot(first: Entry, second: Entry) -> bool:
    same_box = "bbox" in first and first["bbox"] == second.get("bbox")
    return same_box or any(point in second.get("points", ()) for point in first.get("points", ()))


def _taken_back(earlier: Evidence, later: Evidence, classes: ClassNames) -> set[int]:
    """The classes that an earlier caption names, and that the later ones only deny."""
    mentions = [mention for found in classes.mentions(later.captions) for mention in found]
    denied = {mention.class_index for mention in mentions}
    denied -= {mention.class_index for mention in mentions if mention.present}
    before = (m for found in classes.mentions(earlier.captions if denied else []) for m in found)
    return denied & {mention.class_index for mention in before if mention.present}


class _Words:
    """Tells which words are about the same class."""

    def __init__(self, classes: ClassNames | None) -> None:
        self._classes = classes

    def key(self, word: str) -> int | str:
        """The index of its class, or else the folded word."""
        index = self._classes.find(word) if self._classes else None
        return fold(word) if index is None else index

    def keys(self, words: Iterable[str]) -> set[int | str]:
        return set(map(self.key, words))

    def stated(self, tags: Iterable[str], *, present: bool) -> set[int]:
        """The classes that keywords such as "dog and cat" name, or such as "no people" deny."""
        mentions = (m for tag in tags if self._classes for m in self._classes.keyword(tag))
        return {mention.class_index for mention in mentions if mention.present == present}

    def is_kind(self, word: str) -> bool:
        meaning = self._classes.meaning(word) if self._classes else None
        return bool(meaning and meaning.narrower)

    def may_match(self, first: Entry, second: Entry) -> bool:
        """Whether two objects have the same class, or one has none."""
        return len(self.keys(entry["class"] for entry in (first, second) if "class" in entry)) < 2

    def recounts(self, word: str, count: int, earlier_word: str, earlier_count: int) -> bool:
        """Whether a later count replaces an earlier one. Men add to women, and are among people."""
        if self.key(word) != self.key(earlier_word):
            return False
        if not self.is_kind(word) or singular(word) == singular(earlier_word):
            return True
        return not self.is_kind(earlier_word) and count > earlier_count
