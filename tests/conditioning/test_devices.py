"""What conditioning asks of a GPU, checked without one."""

import sys

import pytest
import torch
from stock_models import NAMES, stock_inputs, stock_model
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision.ops import nms

from ev_detectron import with_evidence
from ev_detectron.conditioning.regions import distinct_objects
from ev_detectron.runtime.backends import optimized

# Operators whose result, or its size, the host must wait for.
WAITING = ("_local_scalar_dense", "nonzero", "masked_select", "_unique2", "nms", "equal")


class Waits(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        by_mask = name.startswith("index") and isinstance(args[1], list | tuple)
        by_mask = by_mask and any(i is not None and i.dtype == torch.bool for i in args[1])
        self.count += name in WAITING or by_mask
        return func(*args, **(kwargs or {}))


class Copies(TorchFunctionMode):
    count = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.count += func.__name__ in ("cpu", "tolist", "new_tensor", "tensor", "as_tensor")
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("method", ["posterior", "weights", "latent"])
def test_waits_for_the_device_do_not_grow_with_the_classes(method):
    def waits(classes):
        names = [f"kind{index}" for index in range(classes)]
        opts = ["MODEL.ROI_HEADS.NUM_CLASSES", classes, "MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.4]
        opts += ["MODEL.MASK_ON", False]
        model = with_evidence(stock_model("fpn", *opts), names, method=method, precision="exact")
        present = names[: classes // 10]
        evidence = {
            "tags": present[::2],
            "counts": dict.fromkeys(present[1::2], 2),
            "tags_exhaustive": True,
        }
        encoded = model.encode(stock_inputs()[0])
        model.predict(encoded, None)
        with Waits() as operators, Copies() as copies:
            assert model.predict(encoded, evidence)["conditioning"] == "conditioned"
        return operators.count + copies.count

    few, many = waits(20), waits(1203)
    assert few > 0 and many < min(2 * few, 300)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("box_columns", [0, 1, 7])
def test_the_objects_of_all_classes_are_those_of_each_alone(seed, box_columns):
    torch.manual_seed(seed)
    regions, columns = int(torch.randint(1, 600, ())), [5, 0, 3]
    log_odds = 4 * torch.randn(regions, 3).double() - torch.tensor([0, 12, 40])
    corners = torch.rand(regions, max(box_columns, 1), 2)
    boxes = torch.cat([corners, corners + 0.01 + 0.5 * torch.rand_like(corners)], dim=2)
    found = distinct_objects(log_odds, boxes.flatten(1) if box_columns else None, columns)
    for row, column in enumerate(columns):
        order = log_odds[:, row].argsort(descending=True)
        order = order[: max(int((log_odds[:, row] > -9).sum()), 1)]
        if box_columns:
            of_class = boxes[order, min(column, box_columns - 1)].double()
            order = order[nms(of_class, log_odds[order, row], 0.5)]
        assert found.regions[row, found.is_object[row]].tolist() == order[:100].tolist()


class StrayTensors(TorchFunctionMode):
    """Puts on "meta" what our code makes without naming a device. It then mixes with nothing."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, caller = kwargs or {}, sys._getframe(1).f_globals["__name__"]
        if func in _device_constructors() and caller.startswith(("ev_detectron", __name__)):
            kwargs.setdefault("device", "meta")
        return func(*args, **kwargs)


def test_a_stray_tensor_is_noticed():
    with StrayTensors(), pytest.raises(RuntimeError, match="device"):
        torch.ones(3, device="cpu") + torch.arange(3)


@pytest.mark.parametrize("method", ["posterior", "prune", "weights", "latent"])
@pytest.mark.parametrize("kind", ["fpn", "cascade", "retinanet", "deeplab"])
def test_each_tensor_is_made_on_the_models_device(kind, method, monkeypatch):
    """The CPU stands in for a GPU, so it goes without its own kernels."""
    monkeypatch.setattr(optimized, "with_cpu_kernels", lambda run, *inputs: run(*inputs))
    model = with_evidence(stock_model(kind), NAMES, method=method)
    evidence = {"counts": {"dog": 2}, "captions": ["a large cat"], "absent_tags": ["couch"]}
    (expected,) = model(inputs := stock_inputs(evidence=evidence))
    with StrayTensors():
        (found,) = model(inputs)
    assert found["conditioning"] == "conditioned"
    values = (
        o["sem_seg"] if kind == "deeplab" else o["instances"].scores for o in (found, expected)
    )
    assert torch.equal(*values)
