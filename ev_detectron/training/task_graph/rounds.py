"""Running Algorithm 1: direct training, then the rounds that a `Schedule` picks. It resumes."""

import copy
import itertools
import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.events import CommonMetricPrinter, EventStorage, JSONWriter
from torch import nn

from ...consistency import ConsistentModel
from ...consistency.paths import Path as Route
from ...consistency.paths import path_name
from ...consistency.wrapper import ConsistentFunctions
from ...data import TrainBatches
from ...errors import InputError, check_format_version, require
from ...evaluation.json_files import write_json
from ...loading.weight_files import read_weights
from ...runtime.parameters import eval_mode
from ..base_trainer import BaseTrainer
from ..feature_cache import FeatureCache
from .schedule import Schedule
from .violation import violation_parts

logger = logging.getLogger(__name__)

ROUNDS_VERSION = 1
_LOG_PERIOD = 20


class Rounds:
    """Trains a set of networks in rounds, each with a new optimizer and learning rate schedule.

    Subclasses say what the networks are. An empty list of routes stands for the direct training,
    which comes before the first round.
    """

    def __init__(
        self,
        cfg: CfgNode,
        trainer: BaseTrainer,
        module: nn.Module,
        batches: TrainBatches,
        cache: FeatureCache | None,
        *,
        routes: Sequence[Route],
        max_rounds: int,
        folder: Path,
    ) -> None:
        """Check the settings and plan the schedule.

        Args:
            cfg: its SOLVER is that of the direct training.
            module: holds all the networks.
            folder: receives the resumable state and the logs.
        """
        self.cfg, self.module, self.folder = cfg, module, folder
        self._trainer, self._batches, self._cache = trainer, batches, cache
        options = cfg.CONSISTENCY.GRAPH
        counts = ("PATHS_PER_ROUND", "ROUND_ITER", "PROBE_BATCHES", "ROUND_LR_FACTOR")
        require("CONSISTENCY.GRAPH.", {f"{k} must be above 0": options[k] > 0 for k in counts})
        self.schedule = Schedule(
            routes,
            selection=options.SELECTION,
            paths_per_round=options.PATHS_PER_ROUND,
            tolerance=options.TOLERANCE,
            max_rounds=max_rounds,
        )
        # `routes` is None between rounds, and empty in the direct training.
        self._progress: dict[str, Any] = {"iteration": 0, "routes": [], "before": [], "steps": 0}
        self._probes: list[tuple] = []

    def objective(self, routes: Sequence[Route]) -> ConsistentModel | ConsistentFunctions:
        """Return the module whose losses train along `routes`."""
        raise NotImplementedError

    def trained_parameters(self, routes: Sequence[Route]) -> Iterable[nn.Parameter]:
        """Return the parameters that a round along `routes` updates."""
        raise NotImplementedError

    def run(self, *, resume: bool) -> None:
        """Run the direct training, and then rounds until the schedule ends."""
        was_trained = {parameter: parameter.requires_grad for parameter in self.module.parameters()}
        step_state = self._load() if resume else None
        if not resume:
            self.forget()
        self.schedule.seed, progress = self._batches.seed, self._progress
        while True:
            if progress["routes"] is None:
                if not (routes := self.schedule.choose(self.violations)):
                    break
                progress.update(routes=routes, before=self.violations(routes), steps=0)
            routes = progress["routes"]
            self._train(routes, step_state)
            if routes:
                self.schedule.record(progress["before"], after := self.violations(routes))
                for route in routes:
                    change = f"{progress['before'][route]:.4f} -> {after[route]:.4f}"
                    logger.info(f"Round {len(self.schedule.history)}, {path_name(route)}: {change}")
            progress["routes"] = step_state = None
            self._save(None)
        for parameter, trained in was_trained.items():
            parameter.requires_grad_(trained)
            parameter.grad = None

    def forget(self) -> None:
        """Delete an earlier run's state, which a resume would load if this run is killed early."""
        if comm.is_main_process():
            (self.folder / "state.pth").unlink(missing_ok=True)

    def violations(self, routes: Sequence[Route]) -> dict[Route, float]:
        """Measure each route's perceptual loss, as a fraction of a constant prediction's."""
        totals = {route: torch.zeros(2) for route in routes}
        by_network = defaultdict(list)
        for route in routes:
            by_network[route[:2]].append(route)
        for network_routes in by_network.values():
            objective = self.objective(network_routes)
            with torch.no_grad(), eval_mode(objective):
                for batch in self._probe_batches():
                    parts = violation_parts(objective.criterion, *objective.probe(*batch))
                    for route, part in zip(network_routes, parts, strict=True):
                        totals[route] += part.cpu()
        shards = comm.all_gather(totals)
        summed = {route: torch.stack([shard[route] for shard in shards]).sum(0) for route in routes}
        return {
            route: float(losses[0] / losses[1].clamp(min=1e-9)) for route, losses in summed.items()
        }

    def _probe_batches(self) -> list[tuple]:
        if not self._probes:
            batches = copy.copy(self._batches)
            batches.start_iter = 0
            for batch in itertools.islice(batches, self.cfg.CONSISTENCY.GRAPH.PROBE_BATCHES):
                # The cache may crop at random.
                torch.manual_seed(len(self._probes))
                self._probes.append(self._cache(batch) if self._cache else (batch,))
        return self._probes

    def _train(self, routes: Sequence[Route], step_state: dict[str, Any] | None) -> None:
        trained, progress = set(self.trained_parameters(routes)), self._progress
        if not trained:
            return
        for parameter in self.module.parameters():
            parameter.requires_grad_(parameter in trained)
        cfg = self._solver(routes)
        self._batches.start_iter = progress["iteration"]
        step = self._trainer.build_step(cfg, self.objective(routes), self._batches, self._cache)
        scheduler = self._trainer.build_lr_scheduler(cfg, step.optimizer)
        if step_state:
            step.load_state_dict(step_state)
        end_iter = progress["iteration"] + cfg.SOLVER.MAX_ITER - progress["steps"]
        writers = []
        if comm.is_main_process():
            self.folder.mkdir(parents=True, exist_ok=True)
            writers = [CommonMetricPrinter(end_iter), JSONWriter(str(self.folder / "metrics.json"))]
        with EventStorage(progress["iteration"]) as storage:
            while progress["iteration"] < end_iter:
                step.iter = storage.iter = progress["iteration"]
                scheduler.last_epoch = progress["steps"]
                for group, rate in zip(
                    step.optimizer.param_groups, scheduler.get_lr(), strict=True
                ):
                    group["lr"] = rate
                storage.put_scalar("lr", rate, smoothing_hint=False)
                step.run_step()
                progress["iteration"] += 1
                progress["steps"] += 1
                if progress["steps"] % _LOG_PERIOD == 0 or progress["iteration"] == end_iter:
                    for writer in writers:
                        writer.write()
                if progress["steps"] % cfg.SOLVER.CHECKPOINT_PERIOD == 0:
                    self._save(step.state_dict())
        for writer in writers:
            writer.close()

    def _solver(self, routes: Sequence[Route]) -> CfgNode:
        if not routes:
            return self.cfg
        cfg, options = self.cfg.clone(), self.cfg.CONSISTENCY.GRAPH
        cfg.defrost()
        cfg.SOLVER.update(
            LR_SCHEDULER_NAME="WarmupCosineLR",
            BASE_LR=cfg.SOLVER.BASE_LR * options.ROUND_LR_FACTOR,
            MAX_ITER=options.ROUND_ITER,
            WARMUP_ITERS=options.ROUND_ITER // 10,
        )
        return cfg

    def _save(self, step_state: dict[str, Any] | None) -> None:
        if not comm.is_main_process():
            return
        history = {"format_version": ROUNDS_VERSION, "rounds": self.schedule.history}
        write_json(self.folder / "rounds.json", history)
        state = {
            **history,
            "model": self.module.state_dict(),
            "progress": self._progress,
            "step": step_state,
            "seed": self._batches.seed,
        }
        # Replace the file atomically, in case the run is killed while it saves.
        torch.save(state, partial := self.folder / "state.pth.partial")
        os.replace(partial, self.folder / "state.pth")

    def _load(self) -> dict[str, Any] | None:
        if not (path := self.folder / "state.pth").exists():
            return None
        state = read_weights(str(path))
        check_format_version(state.get("format_version"), ROUNDS_VERSION, str(path))
        try:
            self.module.load_state_dict(state["model"])
        except RuntimeError:
            raise InputError(
                f"{path} is of other networks than this config's. Resume with the config that "
                "wrote it, or choose another OUTPUT_DIR."
            ) from None
        self.schedule.history, self._batches.seed = state["rounds"], state["seed"]
        self._progress.update(state["progress"])
        logger.info(f"Resuming from {path}, after {self._progress['iteration']} iterations.")
        return state["step"]
