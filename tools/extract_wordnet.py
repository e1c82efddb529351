"""Write the table of WordNet's nouns for physical things that the caption reader uses.

python tools/extract_wordnet.py /usr/share/wordnet    # WordNet 3.0's database files
"""

import argparse
import gzip
from functools import cache
from pathlib import Path

TABLE = Path(__file__).parents[1] / "ev_detectron/evidence/text/wordnet.tsv.gz"
ROOT, LEFT_OUT = "physical entity.1", "process.6"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", type=Path)
    folder = parser.parse_args().database

    def rows(name: str) -> list[list[str]]:
        lines = (folder / name).read_text().splitlines()
        return [line.partition("|")[0].split() for line in lines if not line.startswith(" ")]

    # The file formats are those of the manual pages wndb(5) and cntlist(5).
    offsets = {row[0]: row[-int(row[2]) :] for row in rows("index.noun")}
    uses = {
        (key.partition("%")[0], int(number)): int(count)
        for key, number, count in rows("cntlist.rev")
        if "%1:" in key
    }
    words, parents = {}, {}
    for row in rows("data.noun"):
        offset, end = row[0], 4 + 2 * int(row[3], 16)
        lemmas = dict.fromkeys(word.lower() for word in row[4:end:2])
        words[offset] = [(lemma, offsets[lemma].index(offset) + 1) for lemma in lemmas]
        # Named people and places have the pointer "@i", and so get no parent.
        parents[offset] = [row[i + 1] for i in range(end + 1, len(row), 4) if row[i] == "@"]

    def name(offset: str, position: int = 0) -> str:
        lemma, number = words[offset][position]
        return f"{lemma.replace('_', ' ')}.{number}"

    @cache
    def is_physical(offset: str) -> bool:
        return name(offset) != LEFT_OUT and (
            name(offset) == ROOT or any(map(is_physical, parents[offset]))
        )

    header = (folder / "data.noun").read_text()[:4000].splitlines()
    lines = [
        f"# {line.strip().partition(' ')[2]}".strip() for line in header if line.startswith(" ")
    ]
    for offset in filter(is_physical, words):
        above = ";".join(name(parent) for parent in parents[offset] if is_physical(parent))
        senses = (f"{name(offset, i)}:{uses.get(word, 0)}" for i, word in enumerate(words[offset]))
        lines.append(f"{';'.join(senses)}\t{above}")
    TABLE.write_bytes(gzip.compress("\n".join(lines).encode(), mtime=0))


if __name__ == "__main__":
    main()
