import pytest
import torch
from support import REPO
from transformers import AutoModel, AutoTokenizer

from ev_detectron import InputError
from ev_detectron.evidence.text.tagger import PRETRAINED, Role
from ev_detectron.paths import PINNED_REVISIONS
from ev_detectron.training.tagger import _labelled, pretrained_tagger, read_marked, train_tagger


def test_marks_label_their_words(tmp_path):
    (path := tmp_path / "a.txt").write_text(
        "{Two} [hot dogs:food], no [cups!] #[cats:cat?]rule\n\n"
    )
    (line,) = read_marked(path)
    marked = [(w, s.role, s.kind, s.probability) for w, s in _labelled(line) if s.role]
    assert marked == [
        ("Two", Role.COUNT, "", 1),
        ("hot", Role.SHOWN, "food", 1),
        ("dogs", Role.SHOWN, "food", 1),
        ("cups", Role.DENIED, "thing", 1),
        ("cats", Role.SHOWN, "cat", 0.6),
    ]


@pytest.mark.parametrize("line", ["a [dog:hound]", "a [dog", "two} dogs"])
def test_a_broken_mark_names_its_line(tmp_path, line):
    (path := tmp_path / "a.txt").write_text(f"a [cup]\n{line}\n")
    with pytest.raises(InputError, match=r"a\.txt, line 2"):
        read_marked(path)


def test_before_training_the_tagger_is_the_hubs_model():
    words, source = ["a", "goldendoodle", "naps"], {"revision": PINNED_REVISIONS[PRETRAINED]}
    encoding = AutoTokenizer.from_pretrained(PRETRAINED, **source)(
        words, is_split_into_words=True, return_tensors="pt"
    )
    tagger = pretrained_tagger().eval()
    with torch.no_grad():
        states = AutoModel.from_pretrained(PRETRAINED, **source)(**encoding).last_hidden_state[0]
        means = [states[slice(*encoding.word_to_tokens(i))].mean(0) for i in range(len(words))]
        ours = torch.cat(tagger([tuple(words), ("padding",) * 7]), 1)
        torch.testing.assert_close(ours[:3], tagger.head(torch.stack(means)), atol=1e-4, rtol=0)


def test_training_learns_the_marks():
    lines = read_marked(REPO / "experiments/wording/train/plain.txt")[:8]
    tagger = train_tagger(lines, epochs=20)
    words, spans = zip(*_labelled(lines[0]), strict=True)
    right = tagger([words])[0].argmax(1) == torch.tensor([span.role for span in spans])
    assert right.float().mean() > 0.85 > sum(not span.role for span in spans) / len(spans)
