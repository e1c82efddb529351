import pytest
import torch
from scenes import rough_depth
from torch import nn

from ev_detectron import ConsistencyLoss, CrossTaskFunction, InputError
from ev_detectron.consistency import CROSS_TASK_REGISTRY

# Three domains with the plain L1 distance.
A, B, C = "reshading", "texture_edges", "keypoints2d"


class Affine(CrossTaskFunction):
    def __init__(self, source, target, scale, shift=0.0):
        super().__init__(source, target)
        self.scale, self.shift, self.backward_passes = nn.Parameter(torch.tensor(scale)), shift, 0

    def forward(self, maps):
        values = self.scale * maps.values + self.shift
        if values.requires_grad:
            values.register_hook(
                lambda _: setattr(self, "backward_passes", self.backward_passes + 1)
            )
        return maps.showing(values)


def row(*values):
    return torch.tensor(values).view(1, 1, 1, -1)


def solve(terms, **options):
    """The losses as numbers, and the gradient of their sum at f1 and f2."""
    functions = [Affine(A, B, 2.0, 1.0), Affine(A, C, -4.0), Affine(B, C, 3.0)]
    predicted = {A: row(1.0, 2.0).requires_grad_(), B: row(2.0, 8.0).requires_grad_()}
    criterion = ConsistencyLoss(terms, functions, **{"balance": "none", **options})
    losses = criterion(predicted, {A: row(0.0, 4.0), B: row(3.5, 6.0)})
    gradients = torch.autograd.grad(sum(losses.values()), [*predicted.values()], allow_unused=True)
    gradients = [None if grad is None else grad.flatten().tolist() for grad in gradients]
    return {name: loss.item() for name, loss in losses.items()}, gradients


# f1 = (1, 2) and y1 = (0, 4), so the direct loss is 1.5. g(f1) = (3, 5) and g(y1) = (1, 9).
@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        (
            [{"PATH": [A, B], "LOSS": "triangle"}],
            {f"loss_{A}": 1.5, f"loss_triangle_{A}_to_{B}": 2.0, f"loss_{B}": 1.75},
        ),
        (
            [{"PATH": [A, B], "LOSS": "separate"}],
            {f"loss_{A}": 1.5, f"loss_separate_{A}_to_{B}": 0.75},
        ),
        ([[A, B]], {f"loss_{A}": 1.5, f"loss_perceptual_{A}_to_{B}": 3.0}),
        (
            [[A, B], [A, C]],
            {f"loss_{A}": 3, f"loss_perceptual_{A}_to_{B}": 3, f"loss_perceptual_{A}_to_{C}": 6},
        ),
        ([[A, B, C]], {f"loss_{A}": 1.5, f"loss_perceptual_{A}_to_{B}_to_{C}": 9.0}),
    ],
    ids=["eq1", "eq3", "eq6", "eq7", "eq8"],
)
def test_each_equation_by_hand(terms, expected):
    assert solve(terms)[0] == pytest.approx(expected)


@pytest.mark.parametrize("balance", ["none", "equal"])
def test_only_the_triangle_trains_the_second_network(balance):
    assert solve([[A, B]], balance=balance)[1][1] is None
    # 0.5 * (-1, 1) from its direct loss, and as much from the term, which "equal" halves.
    pull = 1.0 if balance == "none" else 0.75
    assert solve([{"path": [A, B], "loss": "Triangle"}], balance=balance)[1][1] == [-pull, pull]


# The gradients' sizes are 1 for the direct loss, and 2 and 4 for the terms.
@pytest.mark.parametrize(
    ("balance", "weights"),
    [("none", (2, 1, 1)), ("equal", (1, 1 / 4, 1 / 8)), ("paper", (6 / 7, 5 / 14, 3 / 14))],
)
def test_the_weights_by_hand(balance, weights):
    losses, (gradient, _) = solve([[A, B], [A, C]], balance=balance)
    weighted = [weight * loss for weight, loss in zip(weights, (1.5, 3, 6), strict=True)]
    assert list(losses.values()) == pytest.approx(weighted)
    pull = sum(weight * size / 2 for weight, size in zip(weights, (1, 2, 4), strict=True))
    assert gradient == pytest.approx([pull, -pull])

    beside_own, _ = solve([[A, B], {"PATH": [A, C], "WEIGHT": 3}], balance=balance, direct=False)
    expected = [weighted[1] / weights[0], 3 * weighted[2] / weights[0]]
    assert list(beside_own.values()) == pytest.approx(expected)


def test_balancing_goes_back_through_a_function_once_and_never_trains_it():
    function, predicted = Affine(A, B, 2.0), row(1.0, 2.0).requires_grad_()
    criterion = ConsistencyLoss([[A, B]], [function]).train()
    sum(criterion({A: predicted}, {A: row(0.0, 4.0)}).values()).backward()
    assert function.backward_passes == 1
    assert function.scale.grad is None
    assert not function.training


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("hole", [0.0, float("nan")])
def test_the_perceptual_loss_is_zero_at_the_truth_even_through_a_bad_function(seed, hole):
    torch.manual_seed(seed)
    functions = [CROSS_TASK_REGISTRY.get("random")("depth", "normals")]
    truth = rough_depth(seed)
    predicted = truth.clone().requires_grad_()
    truth[..., 3:6, 3:6] = hole
    normals = torch.tensor([0.0, 0.0, -1.0]).view(1, 3, 1, 1).expand(2, 3, 12, 16)
    terms = [["depth", "normals"], {"PATH": ["depth", "normals"], "LOSS": "separate"}]
    criterion = ConsistencyLoss(terms, functions)
    losses = criterion({"depth": predicted}, {"depth": truth, "normals": normals})
    assert losses["loss_depth"] == losses["loss_perceptual_depth_to_normals"] == 0
    assert losses["loss_separate_depth_to_normals"] > 0.1
    sum(losses.values()).backward()
    assert predicted.grad.isfinite().all()


@pytest.mark.parametrize("balance", ["none", "equal", "paper"])
def test_a_batch_without_labels_costs_nothing_and_still_reaches_the_network(balance):
    predicted = rough_depth(0).requires_grad_()
    criterion = ConsistencyLoss([["depth", "normals"]], balance=balance)
    total = sum(criterion({"depth": predicted}, {"depth": torch.zeros_like(predicted)}).values())
    total.backward()
    assert total == 0
    assert not predicted.grad.any()


def test_in_a_plain_training_loop_it_makes_the_surface_right_sooner():
    truth = torch.linspace(2, 3, 16).expand(1, 1, 12, 16)
    measure = ConsistencyLoss([["depth", "normals"]], balance="none")

    def normal_error_after(weight):
        # Labels that are right in shape and off in scale leave L1 nothing to say of the shape.
        logits = (rough_depth(0, 1) / 2).log().requires_grad_()
        criterion = ConsistencyLoss([{"PATH": ["depth", "normals"], "WEIGHT": weight}])
        optimizer = torch.optim.SGD([logits], lr=0.3)
        for _ in range(100):
            optimizer.zero_grad()
            sum(criterion({"depth": logits.exp()}, {"depth": truth}).values()).backward()
            optimizer.step()
        losses = measure({"depth": logits.exp()}, {"depth": truth})
        return losses["loss_perceptual_depth_to_normals"]

    assert normal_error_after(1) < 0.6 * normal_error_after(0)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        (["depth", "normals"], "two or more domains"),
        ([["depth", "normal"]], "Did you mean 'normals'"),
        ([["tags", "depth"]], "can only end a path"),
        ([["depth", "masks"]], "can only start a path"),
        ([["normals", "depth"]], "No fixed operator"),
        ([["depth", "normals"], ["Depth", "normals"]], "twice"),
        ([{"PATH": ["depth", "normals"], "LOSS": "cycle"}], "the choices are"),
        ([{"PATH": ["depth", "normals"], "WEIGHT": -1}], "WEIGHT from 0"),
        ([{"PATH": ["depth", "normals"], "WIEGHT": 1}], "wieght"),
    ],
)
def test_bad_terms_are_named(terms, message):
    with pytest.raises(InputError, match=message):
        ConsistencyLoss(terms)
