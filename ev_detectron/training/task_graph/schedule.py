"""Algorithm 1 of Zamir et al.: which network trains next, and along which paths.

A route is a network and a path from its output: ("rgb", "depth", "normals") trains the network from
the image to depth, along depth -> normals. Its length counts the networks and functions in it.
"""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ...consistency.paths import Path
from ...errors import InputError

SELECTIONS = ("violation", "round_robin", "random")


def find_routes(networks: Iterable[Path], edges: Iterable[Path], max_length: int) -> list[Path]:
    """Find every route that visits no domain twice, shortest first.

    Args:
        networks: the (input, output) domains of the networks to train.
        edges: the (source, target) domains of the task graph's functions.
    """
    import networkx

    task_graph, routes = networkx.DiGraph(list(edges)), []
    for source, output in networks:
        reachable = networkx.restricted_view(task_graph, [source], [])
        if output in reachable:
            ends = [node for node in reachable if node != output]
            paths = networkx.all_simple_paths(reachable, output, ends, cutoff=max_length - 1)
            routes += [(source, *path) for path in paths]
    return sorted(routes, key=lambda route: (len(route), route))


class Schedule:
    """Chooses the routes of each round. Restoring `history` resumes it.

    Attributes:
        history: for each finished round, its "routes" and their violations "before" and "after".
    """

    def __init__(
        self,
        routes: Sequence[Path],
        *,
        selection: str = "violation",
        paths_per_round: int = 1,
        tolerance: float = 0.02,
        max_rounds: int = 20,
        seed: int = 0,
    ) -> None:
        """Start with an empty history.

        Args:
            tolerance: a route has converged once a round lowers its violation by less than this
                fraction.
            max_rounds: the limit for each route length.
        """
        if selection not in SELECTIONS:
            raise InputError(f"CONSISTENCY.GRAPH.SELECTION must be one of {SELECTIONS}.")
        self.routes, self.selection, self.seed = list(routes), selection, seed
        self.paths_per_round, self.tolerance = paths_per_round, tolerance
        self.max_rounds = max_rounds
        self.history: list[dict[str, Any]] = []

    def choose(self, violations: Callable[[list[Path]], Mapping[Path, float]]) -> list[Path]:
        """Return the next round's routes, all of one network, or [] once all have converged."""
        routes = self._open_routes()
        if self.selection == "random":
            random.Random(f"{self.seed} {len(self.history)}").shuffle(routes)
        elif self.selection == "round_robin":
            turns = Counter(
                tuple(entry["routes"][0][:2]) for entry in self._rounds_at_length(routes)
            )
            uses = Counter(tuple(route) for entry in self.history for route in entry["routes"])
            routes.sort(key=lambda route: (turns[route[:2]], uses[route]))
        elif routes:
            routes.sort(key=violations(routes).__getitem__, reverse=True)
        return [route for route in routes if route[:2] == routes[0][:2]][: self.paths_per_round]

    def record(self, before: Mapping[Path, float], after: Mapping[Path, float]) -> None:
        """Add a finished round to `history`, from its routes' violations before and after it."""
        self.history.append(
            {
                "routes": [list(route) for route in before],
                "before": list(before.values()),
                "after": [after[route] for route in before],
            }
        )

    def _open_routes(self) -> list[Path]:
        """The unconverged routes of the shortest length that has any and is below `max_rounds`."""
        converged = {
            tuple(route)
            for entry in self.history
            for route, before, after in zip(
                entry["routes"], entry["before"], entry["after"], strict=True
            )
            if after >= (1 - self.tolerance) * before
        }
        for length in sorted({len(route) for route in self.routes}):
            routes = [r for r in self.routes if len(r) == length and r not in converged]
            if routes and len(self._rounds_at_length(routes)) < self.max_rounds:
                return routes
        return []

    def _rounds_at_length(self, routes: Sequence[Path]) -> list[dict[str, Any]]:
        """The finished rounds at the length of `routes`."""
        lengths = {len(route) for route in routes}
        return [entry for entry in self.history if len(entry["routes"][0]) in lengths]
