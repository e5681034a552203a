import json
import shutil

import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

import lfd
from lfd.agents.bc import Cloning
from lfd.atari.actions import FIRE
from lfd.atari.emulator import Emulator
from lfd.data import Transitions
from lfd.data.config import DataConfig
from lfd.play.game import Game
from lfd.play.protocol import Protocol
from lfd.play.starts import Start
from lfd.play.view import View
from lfd.runs.run import Run
from lfd.store.dataset import Dataset
from tests.helpers import dataset, episode
from tests.play.openings import exact_start

SHORT = {"max_frames": 300, "workers": 1}


@pytest.mark.parametrize(("skip", "pooling"), [(4, "max"), (3, "none"), (1, "max")])
@pytest.mark.parametrize("handover", [0, 5, 203])
def test_training_and_play_see_the_same_bytes(skip, pooling, handover, scripted):
    recordings, settings = Dataset(scripted), {"frame_skip": skip, "pooling": pooling}
    view = View(
        **vars(View.of_game(None, recordings, DataConfig.plain(settings))) | {"past_actions": 3}
    )
    game = Game(view, Protocol(sticky=0), exact_start(recordings, 0, handover, seed=0))
    frames = range(handover, handover + 150, skip)
    batch = Transitions(scripted, "all", **settings).gather(frames, lfd.Needs(past_actions=3))
    for frame, stack, past in zip(frames, batch.observations, batch.past_actions, strict=True):
        assert np.array_equal(game.observation, stack)
        assert list(game.past_actions) == past.tolist()
        game.step(recordings.keys(0)[frame : frame + skip].tolist())


def test_a_hybrid_episode_on_real_play(human, tmp_path, cli):
    data = human("ms_pacman")
    cli("train", "bc", data, "--out", tmp_path, "--steps", 2, "--encoder", "tiny")
    words = ["evaluate", tmp_path, "--starts", "human", "--episodes", 4, "--max-frames", 100]
    result = json.loads(cli(*words, "--json"))
    assert "1 demonstration" in cli.stderr
    for played in result["episodes"]:
        assert played["demonstration"] == 0  # held out
        assert 240 <= played["human_frames"] <= 1200
        rewards = Dataset(data).steps(0)["reward"]
        assert played["human_score"] == rewards[: played["human_frames"]].sum()
    assert max(played["human_score"] for played in result["episodes"]) > 0


def test_neither_workers_nor_batch_mates_change_a_score(run):
    one = lfd.evaluate(run, episodes=6, **SHORT)["episodes"]
    assert lfd.evaluate(run, episodes=6, max_frames=300, workers=2)["episodes"] == one
    assert lfd.evaluate(run, episodes=2, **SHORT)["episodes"] == one[:2]
    random = {"episodes": 2, "player": "random", "workers": 1}
    frames = [
        [e["frames"] for e in lfd.evaluate(run, seed=s, **random)["episodes"]] for s in (0, 1)
    ]
    assert len({*frames[0], *frames[1]}) > 2


def test_the_tape_plays_the_best_training_demonstration(run, scripted):
    best = (
        Dataset(scripted).episodes[1:].sort_values("score", kind="stable", ascending=False).iloc[0]
    )
    rules = {"starts": "reset", "sticky": 0, "episodes": 1, "max_frames": int(best["frames"])}
    assert lfd.evaluate(run, player="tape", **rules)["mean"] == best["score"] > 0


def test_a_player_that_never_fires_is_cut_short(run):
    (played,) = lfd.evaluate(run, player="noop", episodes=1, stuck_frames=501)["episodes"]
    assert (played["frames"], played["truncated"]) == (501, True)
    (served,) = lfd.evaluate(run, player="noop", episodes=1, fire_on_reset=True)["episodes"]
    assert not served["truncated"]


def test_keys_stick_at_the_stated_rate(monkeypatch):
    game = Game(View("breakout", (0, 1, 3, 4), history=0), Protocol(), Start(seed=0))
    pressed = []
    monkeypatch.setattr(game.emulator, "act", lambda key: pressed.append(key) or 0)
    wanted = np.random.default_rng(0).integers(18, size=4000)
    for key in wanted:
        game.step([key])
    changes = wanted[1:] != pressed[:-1]
    assert np.mean(np.equal(pressed[1:], pressed[:-1])[changes]) == pytest.approx(0.25, abs=0.02)


def test_all_players_meet_the_same_starts_and_are_saved(run, cli):
    words = [
        "evaluate",
        run,
        "--player",
        "all",
        "--starts",
        "human",
        "--episodes",
        2,
        "--workers",
        1,
    ]
    text = cli(*words, "--prefix-fraction", 0.5, 0.9, "--max-frames", 50, "--include-prefix")
    saved = Run(run).evaluations()
    players = ["beta", "greedy", "random", "noop", "tape"]
    assert [line.split()[0] for line in text.splitlines()[-5:]] == players
    assert sorted(result["player"] for result in saved) == sorted(players)
    openings = {tuple(e["human_frames"] for e in result["episodes"]) for result in saved}
    assert len(openings) == 1
    assert all(200 <= frames <= 360 for frames in openings.pop())
    assert all(e["score"] >= e["human_score"] > 0 for e in saved[0]["episodes"])


def test_a_moved_run_plays_without_its_dataset(scripted, tmp_path, cli):
    data = shutil.copytree(scripted, tmp_path / "data")
    lfd.train("bc", data, out=tmp_path / "run", steps=1, encoder="tiny")
    shutil.rmtree(data)
    run = (tmp_path / "run").rename(tmp_path / "moved")
    cli("evaluate", run, "--episodes", 1, "--max-frames", 9)
    assert "--dataset" in cli.fails("evaluate", run, "--starts", "human")
    result = lfd.evaluate(run, starts="human", dataset=scripted, episodes=2, **SHORT)
    assert result["protocol"]["demonstrations"] == [0]


def test_bad_input(run, tmp_path, cli):
    pong = dataset(tmp_path / "pong", episode([0] * 9))
    pictures = dataset(tmp_path / "pictures", episode([0] * 9, game="breakout"))
    for cause, words in {
        "holds pong, but the player plays breakout": ["--starts", "human", "--dataset", pong],
        "use --starts open-loop": ["--starts", "human", "--dataset", pictures],
        "lower --prefix-frames": ["--starts", "human", "--prefix-frames", 900, 999],
        "add --starts human": ["--prefix-frames", 1, 2],
        "unknown player": ["--player", "pi"],
        "--sticky is 2": ["--sticky", 2],
    }.items():
        assert cause in cli.fails("evaluate", run, *words)


def test_nothing_else_is_scored_than_was_asked_for(run, monkeypatch):
    with pytest.raises(lfd.LfdError, match="plays breakout, not pong"):
        lfd.evaluate(run, game="pong")
    monkeypatch.setattr(Cloning, "players", lambda self: {"tape": self.greedy(self.logits)})
    with pytest.raises(lfd.LfdError, match="rename the agent's player"):
        lfd.evaluate(run)


def test_an_opening_that_drifts_is_reported():
    start = Start(0, np.zeros(9, np.int8), demonstration=3, recorded_score=5)
    with pytest.raises(lfd.LfdError, match="earn 0 here, not the recorded 5"):
        Game(View("breakout", (0, 1, 3, 4)), Protocol(), start)


def test_any_function_is_a_policy():
    rules = {"game": "ALE/Breakout-v5", "episodes": 1}
    by_number = lfd.evaluate(lambda observation: FIRE, **rules)["episodes"]
    assert lfd.evaluate(lambda observation: [0, 1, 0, 0], **rules)["episodes"] == by_number
    assert not by_number[0]["truncated"]
    with pytest.raises(lfd.LfdError, match="0 to 3"):
        lfd.evaluate(lambda observation: 4, **rules)


@pytest.mark.filterwarnings("ignore:.*spec")
def test_the_gymnasium_environment(scripted):
    env = lfd.HybridEnv(scripted, prefix_frames=(100, 300), max_frames=8, render_mode="rgb_array")
    check_env(env)
    observation, info = env.reset(seed=1)
    data = Transitions(scripted, "all")
    at = (data.column("episode") == info["demonstration"]) & (
        data.column("step") == info["human_frames"]
    )
    assert np.array_equal(observation, data[at.argmax()].observations[0])
    assert [env.step(0)[3] for _ in range(2)] == [False, True]


def test_keys_stick_only_after_the_opening(scripted):
    recordings, view = Dataset(scripted), View("breakout", (0, 1, 3, 4), history=0)
    start = exact_start(recordings, 0, 300, seed=0)
    plain, sticky = (Game(view, Protocol(sticky=share), start) for share in (0, 0.9))
    assert plain.emulator.ram() == sticky.emulator.ram()
    for game in (plain, sticky):
        game.step([4] * 6)
    assert plain.emulator.ram() != sticky.emulator.ram()


def test_scores_stay_raw_when_learning_clips_and_a_clipped_source_says_so(tmp_path, cli):
    played = episode([10, 50], game="ms_pacman")
    data = dataset(tmp_path / "data", played, played)
    settings = {"steps": 1, "encoder": "tiny", "tensorboard": False}
    lfd.train("bc", data, out=tmp_path / "run", reward="clip", **settings)
    assert lfd.info(data)["scores"] == [60, 60]
    emulator = Emulator("ms_pacman")
    rewards = [emulator.act(0) for _ in range(400)]  # she drifts left, through some dots
    rules = {"player": "noop", "starts": "reset", "episodes": 1, "max_frames": 400}
    assert lfd.evaluate(tmp_path / "run", **rules)["mean"] == sum(rewards) > np.sign(rewards).sum()

    clipped = dataset(tmp_path / "clipped", episode([1], clipped_rewards=True))
    assert ["clipped return" in cli("info", path) for path in (data, clipped)] == [False, True]


def test_a_game_that_ends_on_its_last_allowed_frame_is_not_cut_short(run):
    (whole,) = lfd.evaluate(run, player="random", episodes=1)["episodes"]
    again = lfd.evaluate(run, player="random", episodes=1, max_frames=whole["frames"])
    assert again["episodes"] == [whole]
    assert not whole["truncated"]


def test_a_device_that_is_missing_or_cannot_serve_is_refused(run, cli, monkeypatch):
    assert "not available" in cli.fails("evaluate", run, "--device", "cuda:99")
    monkeypatch.setattr("lfd.results.evaluate.find_device", torch.device)
    assert "one process" in cli.fails("evaluate", run, "--device", "cuda", "--workers", 2)


def test_flags_without_effect_are_named(run, scripted, cli):
    idle = ["--dataset", "--include-prefix", "--overwrite"]
    cli("evaluate", run, "--episodes", 1, "--max-frames", 8, idle[0], scripted, *idle[1:])
    assert [line.split()[1] for line in cli.stderr.splitlines()] == idle
