import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import lfd
from lfd.atari.emulator import Emulator
from lfd.play.game import Game
from lfd.play.lookahead import Lookahead, Search
from lfd.play.policies import AgentPolicy
from lfd.play.protocol import Protocol
from lfd.play.starts import Start
from lfd.runs.run import Run
from tests.play.recurrent import Counter

SERVE = [0] * 4 + [1] * 4


def waiting(run, frames, kind=lambda policy: policy):
    """Breakout, `frames` after a serve that the paddle will miss if it stays where it is."""
    policy = AgentPolicy(kind(Run(run).agent()), "beta")
    game = Game(policy.view, Protocol(), Start(3, np.array(SERVE, np.int8)))
    for _ in range(frames // 4):
        game.step([0] * 4)
    return policy, game


def play(policy, game, frames):
    while game.frames < frames:
        for keys in policy.plan(game):
            game.step(keys)
    return game


def test_it_saves_a_ball_within_its_budget_and_leaves_the_game_untouched(run):
    assert waiting(run, 120)[1].lives == 4
    policy, game = waiting(run, 40)
    play(planner := Lookahead(policy), game, 120)
    assert game.lives == 5
    assert 0 < planner.result(game)["simulated_frames"] <= 100 * game.frames
    replay = Emulator("breakout")
    for key in [*SERVE, *game.pressed]:
        replay.act(key)
    assert replay.ram() == game.emulator.ram()


def test_the_planner_cannot_see_the_episodes_own_sticky_draws(run):
    plans = []
    for own_draws in (np.random.default_rng(1), np.random.default_rng(2), None):
        policy, game = waiting(run, 40)
        game._sticky_random = own_draws
        before = own_draws and own_draws.bit_generator.state
        search = Search(policy, game)
        plans.append([search.decide(), *search.plan])
        assert before == (own_draws and own_draws.bit_generator.state)
        assert search.simulator.frames > 500
    assert plans[0] == plans[1] == plans[2]


def utilities(policy, game):
    """Of holding each action for four steps, and then following the policy."""
    simulator = Search(policy, game).simulator
    futures = [simulator.present().branch([action] * 4, 0) for action in range(4)]
    simulator.play(futures, simulator.draw_sticks(game.protocol.sticky))
    return np.array([future.utility for future in futures])


def test_utilities_tell_the_actions_apart_and_end_with_the_runs_value(run):
    def idle(agent, value=None):
        agent.players = lambda: {"beta": lambda x, _: torch.eye(4)[[0] * len(x)]}
        if value:
            agent.values = lambda x, _: {"v": lfd.Value(torch.full((len(x),), value))}
        return agent

    policy, game = waiting(run, 0, idle)
    for _ in range(40):  # the ball is lost, and only FIRE risks another
        game.step([0] * 4)
    plain = utilities(policy, game)
    assert plain[1] < -10 < -1 < min(plain[[0, 2, 3]])

    policy.agent.stats = replace(policy.agent.stats, return_variance=4.0)
    hopeful = AgentPolicy(idle(policy.agent, 6.0), "beta")  # three standard deviations
    gain = utilities(hopeful, game)[0] - plain[0]
    assert gain == pytest.approx(2 * 3 * 0.995**256)


def test_its_result_is_kept_apart_filmed_and_collected(run, tmp_path, cli, monkeypatch):
    frames, act = [], Emulator.act
    words = [run, "--episodes", 1, "--max-frames", 24, "--workers", 1]
    cli("evaluate", *words, "--starts", "reset")
    monkeypatch.setattr(Emulator, "act", lambda *a: frames.append(1) or act(*a))
    words += ["--starts", "reset", "--lookahead"]
    result = json.loads(cli("evaluate", *words, "--video", tmp_path, "--json"))
    assert 0 < result["simulated_frames"] == len(frames) - 24 <= 2400
    assert [saved["lookahead"] for saved in Run(run).evaluations()] == [False, True]
    assert "--lookahead" in cli("collect", *words, "--out", tmp_path / "data")
    assert "a run's own player" in cli.fails("evaluate", *words, "--player", "tape")


def test_futures_leave_a_recurrent_players_state_alone(run):
    policy = AgentPolicy(Counter(lfd.AgentConfig(), Run(run).stats), "count")
    game = play(Lookahead(policy), Game(policy.view, Protocol(), Start(0)), 24)
    policy.probabilities({0: game})
    assert game.memory.search.simulator.frames > 0
    assert game.memory.state[0] == game.frames // 4 + 1


def test_a_danger_at_the_first_step_stays_the_most_urgent(run, monkeypatch):
    search, dangers = Search(*waiting(run, 40)), iter([0, 5])

    def play(futures, *_):
        futures[0].danger, futures[0].loss = next(dangers), 1.0

    monkeypatch.setattr(search.simulator, "play", play)
    monkeypatch.setattr(search, "_late_changes", lambda *_: [None, None])
    search._check(future := search.simulator.present(), None)
    assert future.first_loss == 0
