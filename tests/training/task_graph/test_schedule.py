import json
from itertools import permutations
from math import comb, factorial

import pytest

from ev_detectron.training.task_graph.schedule import SELECTIONS, Schedule, find_routes

ROUTES = find_routes([("x", domain) for domain in "abc"], permutations("abc", 2), 3)


def play(schedule, violations, rounds=100):
    """A round halves its routes' violations, down to 1. Returns what each round chose."""
    chosen = []
    while len(chosen) < rounds and (routes := schedule.choose(lambda _: violations)):
        before = {route: violations[route] for route in routes}
        violations.update({route: max(1.0, value / 2) for route, value in before.items()})
        schedule.record(before, violations)
        chosen.append(["".join(route) for route in routes])
    return chosen


def test_a_complete_graph_has_as_many_routes_as_the_paper_counts():
    edges = list(permutations("abcde", 2))
    expected = sum(comb(5, length + 1) * factorial(length + 1) for length in (2, 3))
    assert len(set(find_routes(edges, edges, 3))) == expected


def test_an_incomplete_graph_is_bridged_by_a_longer_path():
    networks, edges = [("x", "a"), ("x", "d")], [("a", "b"), ("b", "c")]
    assert find_routes(networks, edges, 2) == [("x", "a", "b")]
    assert find_routes(networks, edges, 3) == [("x", "a", "b"), ("x", "a", "b", "c")]


def test_the_largest_violation_goes_first_with_the_next_largest_of_its_network():
    violations = dict.fromkeys(ROUTES, 2.0) | {tuple("xbc"): 9, tuple("xca"): 5, tuple("xabc"): 99}
    assert play(Schedule(ROUTES, paths_per_round=2), violations, 2) == [
        ["xbc", "xba"],
        ["xca", "xcb"],
    ]


def test_round_robin_takes_each_network_and_then_each_path_in_turn():
    chosen = play(Schedule(ROUTES, selection="round_robin"), dict.fromkeys(ROUTES, 64.0), 6)
    assert chosen == [["xab"], ["xba"], ["xca"], ["xac"], ["xbc"], ["xcb"]]


@pytest.mark.parametrize("selection", SELECTIONS)
def test_short_paths_converge_before_long_ones_start_and_then_it_stops(selection):
    violations = dict.fromkeys(ROUTES, 4.0)
    chosen = play(Schedule(ROUTES, selection=selection), violations)
    # Two rounds lower each of the six routes of a length, and a third finds it converged.
    assert [len(routes[0]) for routes in chosen] == [3] * 18 + [4] * 18
    assert set(violations.values()) == {1}


def test_the_round_limit_is_for_each_length():
    chosen = play(Schedule(ROUTES, max_rounds=2), dict.fromkeys(ROUTES, 64.0))
    assert [len(routes[0]) for routes in chosen] == [3, 3, 4, 4]


@pytest.mark.parametrize("selection", SELECTIONS)
def test_its_history_is_all_that_it_needs_to_go_on(selection):
    whole = play(Schedule(ROUTES, selection=selection), dict.fromkeys(ROUTES, 4.0))
    first, second = (Schedule(ROUTES, selection=selection) for _ in range(2))
    violations = dict.fromkeys(ROUTES, 4.0)
    start = play(first, violations, 7)
    second.history = json.loads(json.dumps(first.history))
    assert start + play(second, violations) == whole
