import itertools
import json
from functools import partial
from pathlib import Path

import pytest
import torch

from ev_detectron import Evidence, EvidenceTrainer, InputError
from ev_detectron.loading import load_model
from ev_detectron.modeling.heads.beam_search import beam_search
from ev_detectron.modeling.heads.decoders import ClassDecoder, GridDecoder
from ev_detectron.modeling.heads.vocabulary import END, UNKNOWN, Vocabulary


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("kind", "shape"), [(GridDecoder, (4, 2, 2)), (ClassDecoder, (4,))])
@torch.no_grad()
def test_a_wide_beam_finds_the_likeliest_of_all_captions(kind, shape, seed):
    torch.manual_seed(seed)
    decoder = kind(channels=4, vocab_size=7, embed_dim=5, hidden_dim=6, dropout=0.5).eval()
    for parameter in decoder.parameters():
        parameter.normal_(std=1.5)
    features = torch.randn(shape)

    def likelihood(words):
        padded = torch.tensor([[END, *words, END]])
        return decoder(features[None], padded[:, :-1], padded[:, 1:], 5).sum().item()

    known = set(range(5)) - {END, UNKNOWN}
    captions = [list(c) for length in (1, 2, 3) for c in itertools.product(known, repeat=length)]
    words, score = beam_search(decoder, features, num_words=5, width=40, max_words=3)
    assert words == max(captions, key=likelihood)
    assert score == pytest.approx(likelihood(words), abs=1e-4)

    words, _ = beam_search(
        decoder, features, num_words=5, width=40, max_words=3, distinct_pairs=True
    )
    assert words == max((c for c in captions if c[:2] != c[1:]), key=likelihood)

    words, score = beam_search(decoder, features, num_words=5, width=2, max_words=3)
    assert words in captions
    assert score == pytest.approx(likelihood(words), abs=1e-4)


@torch.no_grad()
def test_distinct_pairs_end_a_decoders_loop():
    torch.manual_seed(0)
    decoder = GridDecoder(channels=4, vocab_size=5, embed_dim=5, hidden_dim=6, dropout=0.0)
    decoder.classifier.bias[END] = -20
    decoder.classifier.bias[4] = 20
    search = partial(beam_search, decoder, torch.ones(4, 1, 1), num_words=5, width=1, max_words=5)
    assert search()[0] == [4] * 5
    pairs = list(itertools.pairwise(search(distinct_pairs=True)[0]))
    assert len(set(pairs)) == len(pairs) == 4


@pytest.mark.parametrize("method", ["weights", "latent"])
def test_tags_change_the_caption(captioner, image, method):
    predictor = captioner.predictor("EVIDENCE.METHOD", method)
    for colour in ("red", "green", "blue"):
        evidence = Evidence(tags=[f"{colour} box"], tags_exhaustive=True)
        words = predictor(image, evidence)["caption"].split()
        assert {"red", "green", "blue"}.intersection(words) == {colour}


def test_pruning_keeps_an_absent_class_from_the_decoder(captioner, image):
    predictor = captioner.predictor("EVIDENCE.METHOD", "prune")
    named = [colour for colour in ("red", "green", "blue") if colour in predictor(image)["caption"]]
    pruned = predictor(image, Evidence(absent_tags=[f"{named[0]} box"]))
    assert named[0] not in pruned["caption"]


def test_a_caption_is_no_evidence_for_a_captioner(captioner, image):
    predictor = captioner.predictor()
    output = predictor(image, Evidence(captions=["a picture of green box"]))
    assert output == {**predictor(image), "conditioning": "unused"}
    with pytest.raises(InputError, match="takes no captions as evidence"):
        captioner.predictor("EVIDENCE.HEADS", ["tags", "caption"])


def test_replacing_the_references_leaves_the_generated_captions_unchanged(captioner, tmp_path):
    def evaluate(*opts):
        cfg = captioner.cfg(
            "EVIDENCE.TEST.ORACLE_TAGS", True, "EVIDENCE.TEST.NUM_CAPTIONS", 5, *opts
        )
        results = EvidenceTrainer.test(cfg, load_model(cfg))
        assert results["evidence"]["conditioned"] == 5
        saved = captioner.output_dir / "inference/coco_captions_results.json"
        return json.loads(saved.read_text()), results["caption"]["BLEU4"]

    references = json.loads(
        Path(captioner.cfg().EVIDENCE.DATASETS.shapes_test.CAPTIONS).read_text()
    )
    for annotation in references["annotations"]:
        annotation["caption"] = "the dark picture of green nothing"
    (tmp_path / "other.json").write_text(json.dumps(references))
    replaced, low = evaluate("EVIDENCE.DATASETS.shapes_test.CAPTIONS", str(tmp_path / "other.json"))
    original, high = evaluate()
    assert replaced == original
    assert high > low + 30


def test_the_papers_design_trains_and_conditions_without_a_neck(captioner):
    cfg = captioner.cfg(
        *("MODEL.WEIGHTS", "", "MODEL.CAPTIONER.NECK_DIM", 0),
        *("EVIDENCE.TAG_HEAD.IN_FEATURE", "grid"),
        *("EVIDENCE.WEIGHTS.LAYERS", ["backbone"], "EVIDENCE.WEIGHTS.LR", 1e-3),
        *("EVIDENCE.TEST.ORACLE_TAGS", True, "SOLVER.AMP.ENABLED", True),
    )
    trainer = EvidenceTrainer(cfg)
    trainer.train()
    assert "picture" in trainer.evidence_model.captioner.vocabulary.words
    assert trainer.test(cfg, trainer.model)["evidence"]["conditioned"] == 5


def test_training_without_captions_is_refused(captioner):
    cfg = captioner.cfg("MODEL.WEIGHTS", "", "EVIDENCE.DATASETS.shapes_train.CAPTIONS", "")
    with pytest.raises(InputError, match="no captions for the captioner"):
        EvidenceTrainer(cfg).train()


def test_a_batch_with_no_label_reaches_every_parameter(captioner):
    model = load_model(captioner.cfg()).train()
    sum(model([{"image": torch.rand(3, 32, 32)}]).values()).backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


@pytest.mark.gpu
def test_a_gpu_writes_the_same_caption(captioner, image):
    evidence = Evidence(tags=["green box"], tags_exhaustive=True)
    on_cpu, on_gpu = (
        captioner.predictor("MODEL.DEVICE", d)(image, evidence) for d in ("cpu", "cuda")
    )
    assert on_cpu["caption"] == on_gpu["caption"]


def test_fine_tuning_teaches_the_captioner_new_words(captioner):
    trainer = EvidenceTrainer(captioner.cfg("DATASETS.TEST", []))
    for record in trainer.data_loader.records:
        record["references"] = ["a heron"]
    trainer.resume_or_load(resume=False)
    known = load_model(captioner.cfg()).captioner.vocabulary.words
    assert trainer.evidence_model.captioner.vocabulary.words == [*known, "heron"]


def test_new_words_take_free_rows_and_then_those_of_unused_words():
    vocabulary = Vocabulary(7)
    vocabulary.fit(["a a a a cat cat cat dog dog elk"], min_count=1)
    for _ in range(2):
        vocabulary.extend(["elk ant ant ant bee bee cod"], min_count=2)
        assert vocabulary.words[2:] == ["a", "cat", "bee", "elk", "ant"]
