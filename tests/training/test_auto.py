import json
import shutil
import tomllib
from collections import defaultdict
from functools import partial

import pytest
import tomli_w

import lfd
from lfd.agents.ppo import Ppo
from lfd.atari.emulator import Emulator
from lfd.common.settings import as_flags
from lfd.play.game import Game
from lfd.play.protocol import MAX_EPISODES, MAX_SEED, Protocol
from lfd.play.starts import Start
from lfd.results.sweep import read_sweep
from lfd.runs.run import Run
from lfd.store.dataset import Dataset
from lfd.training import auto
from lfd.training.actors import Openings
from lfd.training.trainer import Trainer
from tests.helpers import SPRITES, contents, dataset, episode
from tests.training.test_train import weights

QUICK = SPRITES | {"steps": 4, "threads": 1}
FLAGS = as_flags(QUICK)


@pytest.fixture(autouse=True)
def few_games(monkeypatch):
    monkeypatch.setattr(auto, "SELECTION_ROUNDS", ((1, 2), (1, 1)))
    monkeypatch.setattr(auto, "Protocol", partial(Protocol, max_frames=100))


@pytest.fixture
def trained(scripted, once, tmp_path):
    """A test's own copy of a default run. The dataset's sprites are then cached."""
    made = once("auto", lambda out: lfd.train("auto", scripted, out=out, **QUICK))
    return shutil.copytree(made, tmp_path / "auto")


@pytest.fixture
def frames(trained, monkeypatch):
    """An item for each frame that any emulator makes."""
    made, act = [], Emulator.act

    def counting(emulator, key):
        made.extend([] if emulator.game_over else [key])
        return act(emulator, key)

    monkeypatch.setattr(Emulator, "act", counting)
    return made


def interrupted(monkeypatch, when):
    """A context in which training is interrupted, once `when(trainer)` holds after a step."""
    update = Trainer.update

    def stopping(trainer, inputs):
        errors = update(trainer, inputs)
        trainer.interrupted = when(trainer)
        return errors

    monkeypatch.setattr(Trainer, "update", stopping)
    return pytest.raises(KeyboardInterrupt, match="--resume")


def test_by_default_the_emulator_only_replays_the_recordings(scripted_dump, tmp_path, monkeypatch):
    lfd.preprocess(scripted_dump, out=(data := tmp_path / "data"), workers=1)  # with no cache
    pressed, act = defaultdict(list), Emulator.act
    monkeypatch.setattr(Emulator, "act", lambda e, key: pressed[e].append(key) or act(e, key))
    result = lfd.train("auto", data, out=tmp_path / "run", **QUICK)
    recorded = [Dataset(data).keys(number).tolist() for number in range(4)]
    assert pressed
    assert all(any(keys == whole[: len(keys)] for whole in recorded) for keys in pressed.values())
    assert (result["online_frames"], result["observation"]) == (0, "sprites")
    assert result["recipe"]["hold_fire"]  # Breakout's FIRE changes no move


def test_it_is_an_ordinary_run_of_the_agent_that_it_chose(trained, scripted, tmp_path, cli):
    lfd.train(Run(trained).config["played_by"], scripted, out=tmp_path / "named", **QUICK)
    assert weights(trained) == weights(tmp_path / "named")
    played = lfd.evaluate(trained, episodes=1, max_frames=20)
    assert (played["agent"], played["player"], played["online_frames"]) == ("auto", "steered", 0)
    cli("verify", trained)
    assert "add --resume" in cli.fails("train", "auto", scripted, "--out", trained)
    assert "is a run of auto" in cli.fails("train", "bc", scripted, "--out", trained, "--resume")


def test_without_full_screens_it_clones_from_grey_pictures(tmp_path, cli):
    data = dataset(tmp_path / "data", episode([1] * 40), episode([1] * 40))
    result = json.loads(cli("train", "auto", data, "--out", tmp_path / "run", *FLAGS, "--json"))
    assert (result["observation"], result["played_by"]) == ("grey", "bc")
    assert "no full screens" in cli.stderr


def test_rollouts_are_counted_and_use_no_seed_of_an_evaluation(
    trained, frames, scripted, tmp_path, cli, monkeypatch
):
    seeds, begin = [], Game.__init__
    monkeypatch.setattr(Game, "__init__", lambda *a: seeds.append(a[3].seed) or begin(*a))
    run = tmp_path / "run"
    words = ["train", "auto", scripted, "--out", run, "--rollouts", *FLAGS, "--json"]
    result = json.loads(cli(*words))
    assert result["online_frames"] == len(frames) > 0
    assert min(seeds) > Protocol(seed=MAX_SEED).episode_seed(MAX_EPISODES - 1)
    assert weights(run) == weights(trained)

    again = json.loads(cli(*words, "--resume"))
    assert (again["online_frames"], again["recipe"]) == (len(frames), result["recipe"])
    assert again["online_frames"] == result["online_frames"]
    longer = lfd.train("auto", scripted, out=run, resume=True, steps=5)
    assert longer["online_frames"] == len(frames) > result["online_frames"]
    assert lfd.evaluate(run, episodes=1, max_frames=4)["online_frames"] == longer["online_frames"]
    assert "--rollouts True" in cli.fails(*words[:5], "--resume", "--no-rollouts")


def test_rollouts_choose_what_scores_best_and_the_recipe_hands_it_on(
    scripted, tmp_path, monkeypatch
):
    tried = []

    def play_all(policy, protocol, starts, *_):
        config = policy.agent.config
        tried.append((config.temperature, config.steering_strength))
        return [
            {"score": config.steering_strength, "frames": 100, "truncated": True} for _ in starts
        ]

    monkeypatch.setattr(auto, "play_all", play_all)
    run = tmp_path / "run"
    asked = QUICK | {"rollouts": True, "temperature": 0.77, "online_frames": 7}
    result = lfd.train("auto", scripted, out=run, **asked)
    again = lfd.train("auto", scripted, out=run, resume=True, **asked)
    assert again["online_frames"] == result["online_frames"] > 7 + 100 * len(tried)
    config = Run(run).agent().config
    assert len(set(tried)) > 1
    assert {temperature for temperature, _ in tried} == {0.77}  # what the user gave is no choice
    assert (config.temperature, config.steering_strength) == max(tried)

    recipe = tomllib.loads((run / "recipe.toml").read_text())
    assert recipe == result["recipe"] | {"online_frames": result["online_frames"]}
    other = lfd.train("detached", scripted, out=tmp_path / "b", config=run / "recipe.toml", **QUICK)
    assert other["online_frames"] == result["online_frames"]
    both = {"config": run / "recipe.toml", **QUICK}
    more = result["online_frames"] + 300
    lfd.train("detached", scripted, out=tmp_path / "c", init=run, frames=more, games=2, **both)
    heir = lfd.train("bc", scripted, out=tmp_path / "d", init=tmp_path / "c", **both)
    assert heir["online_frames_by_use"] == result["online_frames_by_use"] | {"learning": 300}
    assert Run(tmp_path / "b").agent().config.steering_strength == config.steering_strength


def test_an_interrupted_auto_goes_on_exactly(trained, scripted, tmp_path, cli, monkeypatch):
    run = tmp_path / "run"
    with monkeypatch.context() as patch, interrupted(patch, lambda trainer: trainer.step == 2):
        lfd.train("auto", scripted, out=run, **QUICK)
    assert "--seed 0" in cli.fails("train", "auto", scripted, "--out", run, "--resume", "--seed", 1)
    result = lfd.train("auto", scripted, out=run, resume=True)
    assert (result["agent"], result["steps"], result["online_frames"]) == ("auto", 4, 0)
    assert weights(run) == weights(trained)


def test_it_can_be_extended(trained, scripted, cli):
    words, before = ["train", "auto", scripted, "--out", trained, "--resume"], weights(trained)
    assert json.loads(cli(*words, "--steps", 6, "--json"))["steps"] == 6
    assert weights(trained) != before
    assert json.loads(cli(*words, "--json"))["steps"] == 6
    assert json.loads(cli(*words, "--frames", 500, "--json"))["online_frames"] == 500
    assert "--steps 6, not 7" in cli.fails(*words, "--steps", 7)


@pytest.mark.parametrize("online", [{}, {"frames": 300}])
def test_only_a_finished_auto_replaces_a_run(online, run, scripted, monkeypatch):
    before = contents(run)
    with monkeypatch.context() as patch, interrupted(patch, lambda trainer: trainer.step == 2):
        lfd.train("auto", scripted, out=run, overwrite=True, **QUICK, **online)
    assert before.items() <= contents(run).items()
    result = lfd.train("auto", scripted, out=run, overwrite=True, **QUICK, **online)
    assert (Run(run).config["agent"], result["online_frames"]) == ("auto", online.get("frames", 0))
    assert not (run / ".partial").exists()


def test_with_init_the_clone_learns_further_and_a_resume_needs_no_origin(scripted, tmp_path):
    first, heir = tmp_path / "first", tmp_path / "heir"
    lfd.train("auto", scripted, out=first, **QUICK)
    lfd.train("auto", scripted, out=heir, init=first, **QUICK)
    before, after = (Run(run).agent().steering.head.weight for run in (first, heir))
    assert not after.equal(before)
    first.rename(tmp_path / "gone")
    assert lfd.train("auto", scripted, out=heir, resume=True, steps=6)["steps"] == 6


def test_it_takes_the_splits_flags_and_init(scripted, tmp_path, cli):
    first, words = tmp_path / "first", ["train", "auto", scripted, *FLAGS, "--json", "--out"]
    result = json.loads(cli(*words, first, "--held-out", 1, 3, "--online-frames", 70))
    assert (result["train_episodes"], result["held_out_episodes"]) == ([0, 2], [1, 3])
    heir = json.loads(cli(*words, tmp_path / "heir", "--init", first))
    assert (heir["held_out_episodes"], heir["online_frames"], heir["fresh"]) == ([1, 3], 70, [])
    assert json.loads(cli(*words, tmp_path / "all", "--fold", "none"))["held_out_episodes"] == []


def test_from_a_grey_run_it_stays_grey(run, scripted, tmp_path):
    result = lfd.train("auto", scripted, out=tmp_path / "heir", init=run, steps=1)
    assert (result["observation"], result["fresh"]) == ("grey", [])


@pytest.mark.parametrize(("learner", "stop_at"), [("detached", 2), ("detached", 5), ("ppo", 5)])
def test_frames_improve_the_offline_player_and_are_counted_across_an_interruption(
    learner, stop_at, frames, scripted, tmp_path, monkeypatch
):
    monkeypatch.setattr(Openings, "draw", lambda _, seed, *rest: Start(seed=seed))  # no replays
    monkeypatch.setattr(Ppo, "defaults", Ppo.defaults | {"rollout_steps": 64, "games": 2})
    monkeypatch.setattr("lfd.training.online.ROUND_STEPS", 1)
    run, settings = tmp_path / "run", QUICK | {"frames": 600}
    if learner == "ppo":
        monkeypatch.setattr("lfd.training.presets.MAX_FRAMES_PER_REWARD", 1)
    with monkeypatch.context() as patch, interrupted(patch, lambda t: t.step == stop_at):
        lfd.train("auto", scripted, out=run, **settings)
    result = lfd.train("auto", scripted, out=run, resume=True, **settings)
    assert (result["played_by"], result["online_frames"], len(frames)) == (learner, 600, 600)
    clone = Run(run / "snapshots/clone")
    assert (clone.config["online_frames"], clone.config["snapshot"]) == (0, 4)
    assert lfd.train("auto", scripted, out=run, resume=True)["online_frames"] == len(frames) == 600
    more = lfd.train("auto", scripted, out=run, resume=True, frames=700)
    assert more["online_frames"] == len(frames) == 700
    assert Run(run).settings.get("cloning") == (0.1 if learner == "ppo" else None)
    lfd.verify(run)
    lfd.verify(clone.path)


def test_a_sweep_trains_it_as_the_command_does_and_only_once(trained, scripted, tmp_path):
    def sweep(steps):
        grid = {"agents": ["auto"], "datasets": [str(scripted)], "train": QUICK | {"steps": steps}}
        grid["evaluate"] = {"episodes": 1, "max_frames": 8}
        (tmp_path / "sweep.toml").write_text(tomli_w.dumps(grid))
        (cell,) = read_sweep(tmp_path / "sweep.toml", tmp_path / "runs")
        return cell.folder, cell.run(cores=1)["trained"]

    folder, did_train = sweep(4)
    assert did_train and weights(folder) == weights(trained)
    assert sweep(4) == (folder, False)
    assert sweep(5) == (folder, True)
    assert Run(folder).settings["steps"] == 5
