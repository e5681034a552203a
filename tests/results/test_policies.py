import json

import pytest

import lfd
from lfd.data import Transitions
from lfd.runs.run import Run

BRIEF = {"episodes": 1, "max_frames": 8, "workers": 1}


def test_play_settings_act_and_are_saved_apart(run, cli):
    words = ["evaluate", run, "--episodes", 1, "--stuck-frames", 900, "--workers", 1, "--json"]
    plain = json.loads(cli(*words, "--player", "greedy"))
    random = json.loads(cli(*words, "--player", "greedy", "--epsilon", 1))
    assert (plain["play_settings"], random["play_settings"]) == ({}, {"epsilon": 1.0})
    assert plain["episodes"] != random["episodes"]
    assert [e["play_settings"] for e in Run(run).evaluations()] == [{}, {"epsilon": 1.0}]
    assert "--temperature is 0" in cli.fails("evaluate", run, "--temperature", 0)


def test_a_setting_that_cannot_affect_the_player_is_named(run, caplog):
    players = lfd.evaluate(run, player="all", temperature=2, hold_fire=True, **BRIEF)["players"]
    assert {name: [*result["play_settings"]] for name, result in players.items()} == {
        "beta": ["temperature", "hold_fire"],
        "greedy": ["hold_fire"],
        **{name: [] for name in ("random", "noop", "tape")},
    }
    assert not caplog.messages
    lfd.evaluate(run, player="greedy", temperature=2, **BRIEF)
    assert caplog.messages == ["--temperature cannot affect greedy, and is left out"]


class Diarist:
    history, frame_skip, pooling = 2, 3, "none"

    def __init__(self):
        self.games = []

    def reset(self):
        self.games.append([])

    def observe(self, observation, action):
        self.games[-1].append((observation.tobytes(), action))

    def __call__(self, observation):
        self.games[-1].append((observation.tobytes(), None))
        return 0


def test_an_outside_policy_states_its_view_is_reset_and_follows_the_opening(scripted):
    policy, rules = Diarist(), {"starts": "human", "prefix_frames": (90, 90), "max_frames": 3}
    lfd.evaluate(policy, dataset=scripted, episodes=2, **rules)
    data = Transitions(scripted, "all", history=2, frame_skip=3, pooling="none")
    batch = data.gather(range(0, 91, 3), lfd.Needs())
    pictures = [observation.numpy().tobytes() for observation in batch.observations]
    assert policy.games == [[*zip(pictures, [*batch.actions[:-1].tolist(), None], strict=True)]] * 2

    shapes = []
    lfd.evaluate(
        lambda x: shapes.append(x.shape) or 0, game="pong", history=1, frame_skip=2, **BRIEF
    )
    assert shapes == [(1, 84, 84)] * 4
    rules = {"dataset": scripted, "observation": "sprites"}
    lfd.evaluate(lambda x: shapes.append(x.shape) or 0, **rules, **BRIEF)
    assert shapes[-1] == Transitions(**rules).stats().observation_shape


@pytest.mark.parametrize("starts", ["human", "open-loop"])
def test_a_demonstration_that_opened_a_collected_game_gives_no_start(
    starts, run, scripted, tmp_path
):
    games, student = tmp_path / "games", tmp_path / "student"
    rules = BRIEF | {"starts": starts, "prefix_frames": (60, 60)}
    lfd.collect(run, out=games, player="random", **rules | {"episodes": 2})  # from episodes 1 and 2
    lfd.train("bc", games, out=student, steps=1, fold="none", encoder="tiny", tensorboard=False)
    result = lfd.evaluate(student, dataset=scripted, **rules | {"episodes": 4})
    assert result["protocol"]["demonstrations"] == [0, 3]


def test_an_outside_result_is_saved_and_compared(run, tmp_path):
    rules = {"game": "breakout", "name": "always fire", "out": tmp_path / "results", **BRIEF}
    path = lfd.evaluate(lambda observation: 1, **rules)["path"]
    lfd.evaluate(run, **BRIEF)
    assert "always fire" in json.dumps(lfd.compare([run, path]))
    with pytest.raises(lfd.LfdError, match="add --overwrite"):
        lfd.evaluate(lambda observation: 2, **rules)
    with pytest.raises(lfd.LfdError, match="is not an lfd evaluation"):
        lfd.evaluate(run, out=run / "config.json", overwrite=True)
    with pytest.raises(lfd.LfdError, match="run is 3; use "):
        lfd.evaluate(3, game="pong")


def test_policies_are_compared_on_the_same_starts_against_the_first():
    rules = {"game": "space_invaders", "episodes": 3, "max_frames": 600}
    policies = {"still": lambda observation: 0, "fire": lambda observation: 1}
    comparison = lfd.compare_policies(policies, **rules)
    alone = lfd.evaluate(policies["fire"], **rules)
    assert comparison["results"]["fire"]["episodes"] == alone["episodes"]
    (gain,) = comparison["differences"]  # a ship that never fires scores nothing
    assert (comparison["against"]["agent"], gain["agent"]) == ("still", "fire")
    assert gain["mean"] == pytest.approx(alone["mean"]) and alone["mean"] > 0


def test_compared_policies_stand_beside_random_from_human_starts(scripted):
    policies = {"still": lambda observation: 0, "fire": lambda observation: 1}
    rules = {"dataset": scripted, "starts": "human", "prefix_frames": (8, 16), **BRIEF}
    rows = lfd.compare_policies(policies, **rules)["rows"]
    assert [row["agent"] or row["player"] for row in rows] == ["still", "fire", "random"]


@pytest.mark.parametrize(
    ("policies", "settings", "message"),
    [
        ({"one": abs}, {}, "two policies or more"),
        ([abs, abs], {}, "policies is"),
        ({"one": abs, "two": abs}, {"out": "both.json"}, "takes no out="),
    ],
)
def test_policies_that_cannot_be_compared_are_refused(policies, settings, message):
    with pytest.raises(lfd.LfdError, match=message):
        lfd.compare_policies(policies, game="pong", **settings)
