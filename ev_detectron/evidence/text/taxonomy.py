"""Which things are kinds of which: WordNet's physical nouns, amended by `kinds.yaml`."""

import gzip
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import yaml

from .words import singular

# The kinds that the tagger tells apart, each with the sense that heads it.
KINDS = {
    "thing": "physical entity.1",
    "person": "person.1",
    "animal": "animal.1",
    "dog": "dog.1",
    "cat": "cat.1",
    "horse": "horse.1",
    "cow": "cattle.1",
    "sheep": "sheep.1",
    "bird": "bird.1",
    "car": "car.1",
    "truck": "truck.1",
    "bus": "bus.1",
    "train": "train.1",
    "motorcycle": "motorcycle.1",
    "bicycle": "bicycle.1",
    "airplane": "airplane.1",
    "boat": "vessel.2",
    "phone": "cellular telephone.1",
    "laptop": "laptop.1",
    "food": "food.1",
    "pizza": "pizza.1",
    "cake": "cake.3",
    "sandwich": "sandwich.1",
    "plant": "plant.2",
}
_KIND_OF_HEAD = {sense: kind for kind, sense in KINDS.items()} | {"plant part.1": "plant"}
# The weight of a sense that `kinds.yaml` lists. A word's first sense in WordNet has 1 or more.
USUAL = 10.0


class Taxonomy:
    """Senses, such as "dog.1", and the words for them.

    Attributes:
        names: by sense, the class names that `kinds.yaml` gives it.
        listed: the words of `kinds.yaml`, with their senses.
        kind: gives the nearest of `KINDS` above a sense.
    """

    def __init__(self) -> None:
        self._parents: dict[str, list[str]] = {}
        self._senses: dict[str, dict[str, float]] = defaultdict(dict)
        self.names: dict[str, list[str]] = {}
        self.listed: dict[str, str] = {}
        self.kind = cache(self._kind)
        folder = Path(__file__).parent
        numbered = self._read_wordnet(gzip.decompress((folder / "wordnet.tsv.gz").read_bytes()))
        self._amend(yaml.safe_load((folder / "kinds.yaml").read_bytes()), numbered)

    def _read_wordnet(self, table: bytes) -> dict[str, str]:
        """Returns the sense of each numbered word. A sense is called after its first word."""
        numbered = {}
        for line in table.decode().splitlines():
            if line.startswith("#"):
                continue
            words, _, parents = line.partition("\t")
            sense = words.partition(":")[0]
            self._parents[sense] = parents.split(";") if parents else []
            for item in words.replace("-", " ").split(";"):
                name, _, uses = item.partition(":")
                word, _, rank = name.rpartition(".")
                numbered[name] = sense
                self._senses[word][sense] = (1 + int(uses)) ** 0.5 / int(rank)
        return numbered

    def _amend(self, entries: dict[str, dict[str, str]], numbered: dict[str, str]) -> None:
        for key, entry in entries.items():
            sense = numbered[key] if "." in key else key
            names, synonyms, kinds, exceptions = (
                entry[field].split(", ") if field in entry else []
                for field in ("names", "synonyms", "kinds", "except")
            )
            self.names[sense] = names
            self.listed |= dict.fromkeys(names + synonyms, sense)
            for kind in kinds:
                below = numbered[kind] if "." in kind else kind
                if sense not in self.lineage(below):
                    self._parents[below] = [sense]
                self.listed.setdefault(kind.partition(".")[0], below)
            for exception in exceptions:
                self._parents[numbered[exception]] = self._parents[sense]
        for word, sense in self.listed.items():
            self._senses[word][sense] = USUAL

    def senses(self, phrase: str) -> dict[str, float]:
        """How usual each sense of some lower-case words is, in the singular or the plural."""
        first, space, last = phrase.rpartition(" ")
        forms = (f"{first}{space}{singular(last)}", phrase)
        return {sense: n for form in forms for sense, n in self._senses.get(form, {}).items()}

    def words(self) -> Iterator[str]:
        """Every word that has a sense."""
        return iter(self._senses)

    def lineage(self, sense: str) -> Iterator[str]:
        """The sense, and then all that it is a kind of, nearest first."""
        level = [sense]
        while level:
            yield from level
            level = [parent for below in level for parent in self._parents.get(below, [])]

    def _kind(self, sense: str) -> str:
        heads = (above for above in self.lineage(sense) if above != KINDS["thing"])
        return next((_KIND_OF_HEAD[head] for head in heads if head in _KIND_OF_HEAD), "thing")


@cache
def taxonomy() -> Taxonomy:
    """Read on first use."""
    return Taxonomy()
