"""Predictions from several threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import torch
from stock_models import NAMES, stock_inputs, stock_model
from support import CLASS_NAMES

from ev_detectron import with_evidence
from ev_detectron.conditioning import shared_state
from ev_detectron.conditioning.shared_state import cpu_threads, lock_of


def is_free(lock):
    """For another thread."""

    def attempt():
        if acquired := lock.acquire(blocking=False):
            lock.release()
        return acquired

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(attempt).result()


def test_all_wrappers_of_a_network_share_its_lock(predictor):
    for network, names in ((stock_model("fpn"), NAMES), (predictor().model, CLASS_NAMES)):
        first, second = (with_evidence(network, names) for _ in range(2))
        outer = with_evidence(torch.nn.Sequential(network), names)
        locks = [lock_of(wrapper.model.network) for wrapper in (second, outer)]
        with first.inference():
            assert not any(map(is_free, locks))
        assert all(map(is_free, locks))


def test_two_networks_predict_at_the_same_time():
    both_inside, networks = threading.Barrier(2), [stock_model("fpn") for _ in range(2)]

    def meet(*_):
        both_inside.wait(60)

    for network in networks:
        network.roi_heads.box_head.register_forward_hook(meet)
    with ThreadPoolExecutor(2) as pool:
        outputs = pool.map(lambda network: with_evidence(network, NAMES)(stock_inputs()), networks)
        assert all(len(output["instances"]) for (output,) in outputs)


def test_only_a_change_of_the_thread_count_excludes_other_threads(monkeypatch):
    counts = [3]
    monkeypatch.setattr(torch, "get_num_threads", lambda: counts[-1])
    monkeypatch.setattr(torch, "set_num_threads", counts.append)
    with cpu_threads(1):
        assert not is_free(shared_state._THREAD_COUNT_LOCK)
    assert counts == [3, 1, 3]
    counts.append(1)
    for unchanged in (0, 1):
        with cpu_threads(unchanged):
            assert is_free(shared_state._THREAD_COUNT_LOCK)
    assert counts == [3, 1, 3, 1]
