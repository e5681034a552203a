import math

import torch
from pytest import approx

from examples.waypoints import (
    DISCOUNT,
    HORIZON,
    Planner,
    goal_target,
    hindsight,
    solve,
    steps_to_go,
    waypoint_values,
)


def test_q_halves_with_each_step_and_reads_back_as_steps():
    reached, q = torch.tensor([True, False, False]), torch.zeros(3)  # 1, 2 and 3 steps ahead
    for _ in range(3):
        next_q = torch.stack([q.roll(1), 0 * q], 1)  # the second key leads nowhere
        q = goal_target(reached, torch.ones(3), next_q, 0.5)
    assert q.tolist() == [1, 0.5, 0.25]
    assert steps_to_go(q, 0.5).tolist() == approx([1, 2, 3])
    assert goal_target(reached, torch.zeros(3), next_q, 0.5).tolist() == [1, 0, 0]


def test_goals_lie_ahead_in_the_same_life():
    torch.manual_seed(0)
    now, goal = hindsight(torch.tensor([2, 1, 0, *range(20, -1, -1)]), 2000)
    assert set((goal - now).tolist()) == set(range(1, HORIZON + 1))
    assert torch.equal(now < 3, goal < 3) and goal.max() == 23


def test_the_planner_passes_up_a_near_point_for_more_later():
    s, a, b, c, end = range(5)
    points, arrival = torch.zeros(2, 5, 5)
    edges = {
        (s, a): (1, 0.5),
        (s, b): (0, 0.9),
        (b, c): (2, 0.5),
        (a, end): (4, 1),
        (c, end): (6, 1),
    }
    for edge, (paid, discount) in edges.items():
        points[edge], arrival[edge] = paid, discount
    onward = solve(points, arrival)
    assert onward.tolist() == approx([4.5, 4, 5, 6, 0])
    through = waypoint_values(points[s], arrival[s], onward)
    assert through.tolist() == approx([-math.inf, 3, 4.5, -math.inf, -math.inf])
    assert through.argmax() == b


def test_the_player_does_not_go_back_for_a_reward_that_it_has_won():
    class Corridor:
        """Places 0 to 3, where leaving 0 pays once. The logits name the goal."""

        def estimates(self, state, goals):
            steps = (goals - state).abs() + 1
            points = ((state == 0) & (goals > 0)) * 5.0 + ((state < 3) & (goals == 3)) * 1.0
            return DISCOUNT ** (steps[:, None] - 1), points, goals

    planner = Planner(Corridor(), torch.arange(4.0), won=torch.tensor([0, 5, 5, 6]))
    assert planner.logits(torch.tensor(2.0)) == 3
