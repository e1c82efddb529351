import math

import pytest
import torch

from ev_detectron import Evidence
from ev_detectron.evidence import ClassNames
from ev_detectron.modeling.heads import CaptionHead, TagHead
from ev_detectron.modeling.heads.decoders import ClassDecoder, GridDecoder
from ev_detectron.modeling.heads.vocabulary import UNKNOWN, Vocabulary

CLASSES = ClassNames(["cat", "dog", "teddy bear"])
SIZES = {"channels": 3, "vocab_size": 16, "embed_dim": 8, "hidden_dim": 16, "dropout": 0.0}


def caption_head(in_feature, captions):
    torch.manual_seed(0)
    head = CaptionHead(in_feature=in_feature, min_word_count=1, max_words=6, **SIZES)
    head.prepare([Evidence(captions=captions)], CLASSES)
    return head


def features_for(in_feature, scores):
    return scores if in_feature == "presence" else scores[..., None, None].expand(-1, -1, 2, 2)


def test_the_vocabulary_travels_in_the_state_dict():
    vocabulary, other = Vocabulary(5), Vocabulary(5)
    vocabulary.fit(["A café, a CAFÉ!", "a dog", "dog cat cat rare " + "x" * 40], min_count=2)
    other.load_state_dict(vocabulary.state_dict())
    assert other.words[2:] == ["a", "café", "cat"]
    assert other.encode("Cafe\u0301 dog") == [3, UNKNOWN]


@pytest.mark.parametrize("decoder", [GridDecoder, ClassDecoder])
def test_a_decoder_gives_a_distribution_over_the_words_in_use(decoder):
    torch.manual_seed(0)
    model = decoder(**SIZES)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter)
    features = torch.randn(2, 3) if decoder is ClassDecoder else torch.randn(2, 3, 2, 2)
    previous = torch.randint(9, (2, 4))
    total = sum(model(features, previous, torch.full((2, 4), word), 9).exp() for word in range(9))
    torch.testing.assert_close(total, torch.ones(2, 4))


@pytest.mark.parametrize("in_feature", ["grid", "presence"])
def test_caption_loss_is_a_mean_over_captions_then_images(in_feature):
    head = caption_head(in_feature, ["a cat sits on a dog"])
    features = features_for(in_feature, torch.randn(2, 3))
    short, long, other = head.target(
        Evidence(captions=["cat", "a dog sits on a cat on a cat", "a dog"]), CLASSES
    )
    assert len(long) == 6
    first = (head.loss(features[:1], [[short]]) + head.loss(features[:1], [[long]])) / 2
    expected = (first + head.loss(features[1:], [[other]])) / 2
    torch.testing.assert_close(head.loss(features, [[short, long], [other]]), expected)


@pytest.mark.parametrize("in_feature", ["grid", "presence"])
def test_a_trained_caption_head_pulls_towards_what_a_synonym_names(in_feature):
    captions = ["a kitten", "a puppy"]
    head = caption_head(in_feature, captions)
    targets = [head.target(Evidence(captions=[text]), CLASSES) for text in captions]
    scores = torch.tensor([[3.0, -3, 0], [-3, 3, 0]])
    optimizer = torch.optim.Adam(head.parameters(), 0.02)
    for _ in range(60):
        optimizer.zero_grad()
        head.loss(features_for(in_feature, scores + torch.randn(2, 3)), targets).backward()
        optimizer.step()
    unsure = torch.tensor([[0.0, 0, 1]], requires_grad=True)
    (gradient,) = torch.autograd.grad(
        head.loss(features_for(in_feature, unsure), targets[1:]), unsure
    )
    assert gradient[0, 1] < 0 < gradient[0, 0]


def test_a_caption_with_no_known_word_is_no_target():
    assert (
        caption_head("grid", ["a cat"]).target(Evidence(captions=["ein Hund", "!"]), CLASSES)
        is None
    )


def test_tag_loss_leaves_unknown_classes_alone():
    head = TagHead(in_feature="presence", channels=3, num_classes=3)
    presence = torch.tensor([[0.0, math.log(3), 5.0]], requires_grad=True)
    loss = head.loss(presence, [head.target(Evidence(tags=["cat"], absent_tags=["dog"]), CLASSES)])
    assert loss.item() == pytest.approx(-math.log(0.5) - math.log(0.25))
    assert torch.autograd.grad(loss, presence)[0][0].tolist() == pytest.approx([-0.5, 0.75, 0])
    assert head.target(Evidence(captions=["a cat"]), CLASSES) is None


def test_the_papers_tag_head_is_average_pooling_and_a_linear_layer():
    head, grid = TagHead(in_feature="grid", channels=4, num_classes=3), torch.randn(1, 4, 2, 2)
    weight, bias = head.parameters()
    expected = -(weight @ grid[0].mean(dim=(1, 2)) + bias).sigmoid()[1].log()
    torch.testing.assert_close(head.loss(grid, [CLASSES.resolve(Evidence(tags=["dog"]))]), expected)
