import pytest
import torch
from scenes import CAMERA, INSIDE, plane, rough_depth
from torch.nn import functional as F

from ev_detectron import DOMAIN_REGISTRY, Maps
from ev_detectron.domains import Targets, get_domain

NAMES = [name for name, _ in DOMAIN_REGISTRY]
DERIVED = [name for name in NAMES if get_domain(name).derived_from]
SHAPE_DOMAINS = ["normals", "curvature", "reshading", "occlusion_edges", "keypoints3d"]


def derive(name, **labels):
    return Targets([labels], next(iter(labels.values())), 3)[name]


def random_labels(seed):
    generator = torch.Generator().manual_seed(seed)
    values = {
        "depth": rough_depth(seed, 1, (30, 40)),
        "rgb": torch.rand(1, 3, 30, 40, generator=generator),
        "sem_seg": torch.randint(3, (1, 1, 30, 40), generator=generator),
    }
    return {name: Maps.of(tensor, camera=CAMERA) for name, tensor in values.items()}


@pytest.mark.parametrize("normal", [(0.0, 0.0, -1.0), (0.5, 0.0, -1.0), (-0.3, -0.9, -1.0)])
def test_a_plane_has_its_normal_and_no_curvature_edge_or_corner(normal):
    depth, expected = plane(normal)
    error = get_domain("normals").error(derive("normals", depth=depth).values, expected)
    assert error[INSIDE].max() < 0.1
    for name in ("curvature", "occlusion_edges", "keypoints3d"):
        assert derive(name, depth=depth).values[..., 7:-7, 7:-7].abs().max() < 0.03


def test_a_ball_is_convex_and_brightest_where_it_faces_the_camera():
    camera = torch.tensor([[100.0, 100.0, 20.5, 20.5]])
    x, y = Maps.of(torch.zeros(1, 1, 41, 41), camera=camera).rays()
    rays = 1 + x * x + y * y
    depth = Maps.of((3 - (9 - 8 * rays).sqrt()) / rays, camera=camera)
    # Radius 1 at distance 2: the normal turns by 2 for each unit of the ray's slope.
    assert derive("curvature", depth=depth).values[0, :, 20, 20].tolist() == pytest.approx(
        [2 / 50] * 2, rel=0.05
    )
    shading = derive("reshading", depth=depth).values[0, 0]
    assert shading.argmax() == 20 * 41 + 20
    assert shading.max() == pytest.approx(1 / (1 + (2 / 5) ** 2), abs=1e-3)


def test_edges_and_corners_are_where_a_square_has_them():
    square = torch.zeros(1, 1, 60, 60)
    square[..., 20:40, 20:40] = 1
    camera = torch.tensor([[150.0, 150.0, 30.0, 30.0]])
    labels = {"depth": 4 - 2 * square, "rgb": square.expand(1, 3, -1, -1), "sem_seg": square.long()}
    labels = {name: Maps.of(values, camera=camera) for name, values in labels.items()}
    for name in ("occlusion_edges", "texture_edges", "edges"):
        edges = derive(name, **labels).values[0, 0]
        assert edges[30, 20] > 0.9
        assert edges[30, 30] < 0.01
    corners = derive("keypoints2d", **labels).values[0, 0]
    assert corners[21, 21] > 0.5 > 10 * corners[30, 20]
    assert derive("tags", **labels).values.flatten().tolist() == [1, 1, 0]


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("name", DERIVED)
def test_flipping_a_label_is_the_same_as_deriving_it_from_a_flipped_scene(name, axis):
    labels = random_labels(0)
    flipped = {key: get_domain(key).flip(maps, axis) for key, maps in labels.items()}
    expected = derive(name, **flipped).values
    found = get_domain(name).flip(derive(name, **labels), axis).values
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", SHAPE_DOMAINS)
def test_what_lies_in_a_hole_reaches_no_valid_cell(name):
    depth, _ = plane((0.2, 0.1, -1.0))
    valid = depth.valid.clone()
    valid[..., 10:14, 10:14] = False
    first, second = (
        derive(name, depth=depth.showing(torch.where(valid, depth.values, fill), valid))
        for fill in (0.0, 90.0)
    )
    assert torch.equal(first.values, second.values)
    assert not first.valid[..., 9:15, 9:15].any()
    assert first.valid.float().mean() > 0.9


def test_normals_survive_a_crop_and_a_resize():
    depth, expected = plane((0.4, -0.6, -1.0))
    normals = derive("normals", depth=depth.crop(6, 10, 24, 30).resize((12, 20)))
    assert get_domain("normals").error(normals.values, expected)[INSIDE].max() < 0.5


def test_resizing_keeps_holes_out_of_the_values():
    values = torch.tensor([[[[2.0, 0.0, 2.0, 2.0]] * 2]])
    small = Maps.of(values, values > 0).resize((1, 2))
    assert small.values.flatten().tolist() == pytest.approx([2, 2])


@pytest.mark.parametrize("name", NAMES)
def test_a_distance_is_zero_only_between_equals_and_has_a_finite_gradient_there(name):
    domain = get_domain(name)
    torch.manual_seed(0)
    first, second = (domain.activate(torch.rand(2, domain.num_channels(3), 4, 5)) for _ in "ab")
    assert domain.distance(first, second).shape == (2, 1, 4, 5)
    assert domain.distance(first, second).min() > 0
    same = domain.distance(first.requires_grad_(), first.detach())
    assert same.abs().max() < 1e-6
    assert torch.autograd.grad(same.sum(), first)[0].isfinite().all()


def test_the_distance_to_a_label_map_is_cross_entropy():
    torch.manual_seed(0)
    logits, labels = torch.randn(1, 3, 30, 40), random_labels(1)
    found = get_domain("sem_seg").distance(logits.softmax(1), derive("sem_seg", **labels).values)
    expected = F.cross_entropy(logits, labels["sem_seg"].values[:, 0], reduction="none")
    torch.testing.assert_close(found[:, 0], expected, atol=2e-3, rtol=0)


def test_in_a_mixed_batch_each_image_has_its_own_label_or_a_derived_one_or_none():
    depth, derived = plane((0.5, 0.0, -1.0))
    measured = torch.tensor([0.0, -1.0, 0.0]).view(1, 3, 1, 1)
    stored = depth.showing(measured.expand(1, 3, 20, 40), depth.valid[..., :20, :])
    frame = Maps.of(torch.zeros(3, 0, 30, 40), camera=CAMERA)
    normals = Targets([{"normals": stored, "depth": depth}, {"depth": depth}, {}], frame, 0)[
        "normals"
    ]
    assert normals.valid.sum(dim=(1, 2, 3)).tolist() == [20 * 40, 30 * 40, 0]
    torch.testing.assert_close(
        normals.values[:2, :, 10, 20], torch.cat([measured, derived])[..., 0, 0], atol=1e-3, rtol=0
    )


@pytest.mark.gpu
@pytest.mark.parametrize("name", DERIVED)
def test_a_gpu_under_autocast_derives_the_same(name):
    labels = random_labels(0)
    frame = Maps.of(torch.zeros(1, 0, 30, 40, device="cuda"), camera=CAMERA.cuda())
    with torch.autocast("cuda"):
        found = Targets([labels], frame, 3)[name].values
    torch.testing.assert_close(found.cpu(), derive(name, **labels).values, atol=2e-3, rtol=0)
