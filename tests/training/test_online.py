import signal
from dataclasses import replace

import numpy as np
import pytest
import torch

import lfd
from lfd.agents.online import Rollout
from lfd.agents.parts import fine_tuning
from lfd.agents.ppo import Ppo
from lfd.play.game import Game
from lfd.play.protocol import MAX_EPISODES, MAX_SEED, Protocol
from lfd.runs.run import Run
from lfd.sprites.model import BOTTOM, LEFT, RIGHT, TOP
from lfd.store.dataset import Dataset
from lfd.training import actors
from lfd.training.config import training_spans
from lfd.training.online import ReplayBuffer
from tests.agents.made_up import make, sample, terms
from tests.helpers import PLAIN, SPRITES

SMALL = {"games": 2, "rollout_steps": 32, "batch_size": 16, "tensorboard": False}
SMALL |= {"precision": "float32"}
PICTURES = torch.arange(2 * 4 * 84 * 84).remainder(251).byte().view(2, 4, 84, 84)
PAST = torch.arange(4).repeat(1, 16)


class Interrupt(lfd.Callback):
    def on_step(self, trainer):
        trainer.interrupted = trainer.step == 5


@pytest.fixture
def games(monkeypatch):
    """Every game that is begun."""
    begun, begin = [], Game.__init__
    monkeypatch.setattr(Game, "__init__", lambda game, *a: begun.append(game) or begin(game, *a))
    return begun


def pay_for_left(monkeypatch):
    step = Game.step
    monkeypatch.setattr(Game, "step", lambda game, keys: 0 * step(game, keys) + (keys[0] == 4))


def frames_of(games):
    noops = sum(len(game.start.keys) for game in games if game.start.demonstration is None)
    return noops + sum(game.frames for game in games)


def test_every_frame_is_counted_across_an_interruption(run, scripted, tmp_path, games, monkeypatch):
    monkeypatch.setattr(actors, "STUCK_FRAMES", 30)  # many games
    settings = {"out": tmp_path / "ppo", "init": run, "frames": 1003, "online_frames": 200, **SMALL}
    with pytest.raises(KeyboardInterrupt):
        lfd.train("ppo", scripted, callbacks=[Interrupt()], **settings)
    assert Run(tmp_path / "ppo").config["online_frames"] == 200 + frames_of(games) < 1003
    result = lfd.train("ppo", scripted, resume=True, **settings)
    assert result["online_frames"] == 200 + frames_of(games) == 1003
    assert result["online_frames_by_use"] == {"settings": 200, "learning": 803}
    assert {None} < {game.start.demonstration for game in games} <= {None, 1, 2, 3}
    last_seed = Protocol(seed=MAX_SEED).episode_seed(MAX_EPISODES - 1)
    assert min(game.start.seed for game in games) > last_seed

    more = {"out": tmp_path / "ppo", "resume": True}
    assert lfd.train("ppo", scripted, frames=1100, **more)["online_frames"] == 1100
    with pytest.raises(lfd.LfdError, match="1100 frames already"):
        lfd.train("ppo", scripted, frames=900, **more)
    with pytest.raises(lfd.LfdError, match="starts with 1100 online"):
        lfd.train("ppo", scripted, out=tmp_path / "next", init=tmp_path / "ppo", frames=1100)


def test_no_held_out_step_gives_a_start(scripted, scripted_dump, tmp_path):
    def starts(dataset, **settings):
        openings = actors.Openings(data := Dataset(dataset), training_spans(data, settings), 1)
        return [openings.draw(0, True, np.random.default_rng(seed)) for seed in range(200)]

    assert {start.demonstration for start in starts(scripted, held_out=(1, 2))} == {0, 3}
    lfd.preprocess(scripted_dump / "0.lfd", out=tmp_path, workers=1)  # 400 frames, half held out
    assert 190 < max(len(start.keys) for start in starts(tmp_path, fold="1/2")) < 200


def test_ppo_begins_as_the_very_player_that_auto_chose(scripted, tmp_path):
    clone, tuned = tmp_path / "clone", tmp_path / "ppo"
    lfd.train("auto", scripted, out=clone, steps=5, encoder="tiny", batch_size=4, threads=1)
    lfd.train("ppo", scripted, out=tuned, init=clone, frames=200, warmup=1, **SMALL)
    past = torch.randint(4, (2, 64), generator=torch.Generator().manual_seed(0))
    before = Run(clone).agent().players()["beta"](PICTURES, past)
    torch.testing.assert_close(Run(tuned).agent().players()["pi"](PICTURES, past), before)
    assert before[:, 0].tolist() == [0, 0]  # it holds FIRE


def test_ppo_learns_what_pays_and_the_kl_term_holds_it_back(scripted, tmp_path, monkeypatch):
    run = tmp_path / "clone"
    lfd.train("bc", scripted, out=run, steps=20, **PLAIN)

    def left(**settings):
        settings |= {"frames": 768, "discount": 0, "learning_rate": 5e-3, "overwrite": True}
        lfd.train("ppo", scripted, out=tmp_path / "ppo", init=run, **SMALL, **settings)
        return Run(tmp_path / "ppo").agent().players()["pi"](pictures, PAST)[0, 3]

    pay_for_left(monkeypatch)
    pictures = lfd.data.Transitions(scripted, "all")[100].observations
    assert Run(run).agent().players()["beta"](pictures, PAST)[0, 3] < 0.4
    assert left(kl=100) < 0.5 < 0.8 < left()


@pytest.mark.parametrize("form", ["gail", "wasserstein"])
def test_imitation_alone_favours_the_demonstrators_keys(form, scripted, tmp_path, monkeypatch):
    """Here the demonstrator presses only RIGHT."""
    monkeypatch.setattr("lfd.data.table.relabel", lambda actions, *_: np.full_like(actions, 2))
    settings = {"imitation_reward": form, "game_weight": 0, "encoder": "tiny", "discount": 0}
    settings |= {"frames": 640, "learning_rate": 5e-3, "epochs": 3, **SMALL}
    lfd.train("ppo", scripted, out=tmp_path, **settings)
    pictures = lfd.data.Transitions(scripted, "all")[100].observations
    assert Run(tmp_path).agent().players()["pi"](pictures, PAST)[0].argmax() == 2


def test_the_discriminator_sees_the_ball_but_not_the_score(scripted, tmp_path):
    """Breakout's digits end above row 16, and its ball is 2 pixels wide and 4 high."""
    settings = SPRITES | SMALL | {"imitation_reward": "gail", "frames": 256}
    lfd.train("ppo", scripted, out=tmp_path, **settings)
    judge = Run(tmp_path).agent().discriminator
    seen = lfd.load(tmp_path).make_data(scripted).in_order().observations
    width, height = (seen[..., [RIGHT, BOTTOM]] - seen[..., [LEFT, TOP]]).unbind(-1)
    digits, ball = (height > 0) & (seen[..., BOTTOM] < 16), (width == 2) & (height == 4)
    assert digits.any(-1).all()
    features = judge.features(seen)
    assert torch.equal(judge.features(seen * ~digits[..., None]), features)
    assert not torch.allclose(judge.features(seen * ~ball[..., None]), features)


def test_a_cut_game_bootstraps_from_the_state_that_it_reached(scripted, tmp_path, monkeypatch):
    rollouts, minibatches = [], Ppo.minibatches
    monkeypatch.setattr(actors, "STUCK_FRAMES", 40)
    monkeypatch.setattr(Ppo, "minibatches", lambda *a: rollouts.append(a[1]) or minibatches(*a))
    settings = SMALL | {"games": 1, "human_starts": 0, "encoder": "tiny", "frames": 180}
    lfd.train("ppo", scripted, out=tmp_path, **settings)
    (rollout,) = rollouts
    (lasts,) = (rollout.is_step[:-1] & ~rollout.is_step[1:]).nonzero(as_tuple=True)
    assert len(lasts) > 2
    assert rollout.discounts[lasts].tolist() == pytest.approx([0.99] * len(lasts))
    assert (rollout.ram[lasts] != rollout.ram[lasts + 1]).any(1).all()


def test_ppo_sets_the_frames_that_it_played_against_their_probabilities(scripted, tmp_path):
    settings = SMALL | {"encoder": "nature", "random_shift": 8, "learning_rate": 0, "clip": 1e-3}
    lfd.train("bc", scripted, out=tmp_path / "clone", steps=3, encoder="nature", batch_size=4)
    settings |= {"init": tmp_path / "clone", "frames": 128, "warmup": 0}
    lfd.train("ppo", scripted, out=tmp_path / "ppo", **settings)
    assert Run(tmp_path / "ppo").metrics()[0]["clipped"] == 0


def segment(first, rewards, discounts):
    """With stacks of two. Each frame and each action is its step's number."""
    numbers, pad = torch.arange(first - 1, first + len(rewards) + 1), torch.nn.ConstantPad1d(1, 0)
    column = numbers[:, None].byte()
    steps = [pad(torch.tensor(x)) for x in (rewards, discounts, [True] * len(rewards))]
    return Rollout(column, column, column, column.float(), numbers, numbers.float(), *steps)


def test_the_replay_buffer_sums_n_steps_and_stops_at_the_ends():
    buffer = ReplayBuffer(capacity=20, history=2, n_steps=(2,))
    buffer.add(segment(1, [2.0, 4.0, 8.0], [0.5, 0.0, 0.5]))  # a life ends at step 2
    batch = buffer.gather(torch.from_numpy(buffer.steps))
    (ahead,) = batch.ahead
    assert batch.observations[..., 0].tolist() == [[0, 1], [1, 2], [2, 3]]
    assert ahead.rewards.tolist() == [2 + 4 / 2, 4, 8]
    assert ahead.discounts.tolist() == [0, 0, 1 / 2]
    assert ahead.observations[2, :, 0].tolist() == [3, 4]
    assert batch.extras["next_priors"][2] == 4


@pytest.mark.parametrize("capacity", range(20, 26))
def test_a_full_replay_buffer_never_joins_old_frames_to_new_ones(capacity):
    buffer = ReplayBuffer(capacity, history=2, n_steps=(2,))
    for first in range(1, 200, 10):
        buffer.add(segment(first, [1.0] * 3, [1.0] * 3))
        batch = buffer.gather(torch.from_numpy(buffer.steps))
        (ahead,), steps = batch.ahead, batch.actions
        assert batch.observations[..., 0].equal(torch.stack([steps - 1, steps], 1).byte())
        assert ahead.observations[:, 1, 0].equal((steps + ahead.rewards).byte())
    assert steps.min() > 140


@pytest.mark.parametrize("name", ["detached", "behavioral-dist", "lfd-dqn"])
def test_a_headline_agent_goes_online_as_its_offline_player(name, scripted, tmp_path, games):
    offline, online, settings = tmp_path / "offline", tmp_path / "online", SPRITES | {"steps": 4}
    lfd.train(name, scripted, out=offline, **settings)
    result = lfd.train(name, scripted, out=online, frames=501, games=2, **settings)
    assert result["online_frames_by_use"] == {"learning": frames_of(games)} == {"learning": 501}
    seen = lfd.load(offline).make_data(scripted).__getitems__([9, 70, 150]).observations
    before = lfd.load(offline).probabilities(seen)
    assert lfd.load(online / "snapshots/clone").probabilities(seen) == pytest.approx(
        before, abs=1e-4
    )
    assert lfd.load(online).probabilities(seen) == pytest.approx(before, abs=0.01)
    assert Run(online / "snapshots/clone").config["online_frames"] == 0
    assert lfd.train(name, scripted, out=offline, resume=True, frames=300)["online_frames"] == 300


def test_fine_tuning_learns_what_pays(scripted, tmp_path, monkeypatch):
    pay_for_left(monkeypatch)
    monkeypatch.setattr(fine_tuning, "TRUST_FRAMES", 1000)
    settings = SPRITES | {"steps": 10, "batch_size": 32, "mirror": False, "discount": 0.5}
    settings |= {"frames": 3000, "games": 4, "steps_per_update": 4, "exploration": 0.5}
    lfd.train("lfd-dqn", scripted, out=tmp_path, **settings)
    seen = lfd.load(tmp_path).make_data(scripted).__getitems__(range(0, 300, 10)).observations
    before, after = (
        lfd.load(run).probabilities(seen) for run in (tmp_path / "snapshots/clone", tmp_path)
    )
    assert before[:, 3].mean() < 0.5 < 0.9 < after[:, 3].mean()


def test_actors_in_other_processes_play_exactly_the_frames(scripted, tmp_path, monkeypatch):
    monkeypatch.setattr("lfd.training.online.MIN_PARALLEL_FRAMES", 0)
    steps, add = [], ReplayBuffer.add
    monkeypatch.setattr(ReplayBuffer, "add", lambda *a: steps.append(a[1].is_step.sum()) or add(*a))
    settings = SPRITES | {"steps": 1, "frames": 1600, "games": 4, "human_starts": 1, "threads": 2}
    assert lfd.train("lfd-dqn", scripted, out=tmp_path, **settings)["online_frames"] == 1600
    assert 1600 / 4 <= sum(steps) <= 1600 / 4 + 4  # a game's end can cut a step short


def test_only_the_demonstrators_actions_must_lead_by_the_margin():
    agent, batch = make("dqfd", margin=5), sample()
    for is_human in (True, False):
        extras = {"is_human": torch.tensor([is_human])}
        output = agent.loss(replace(batch, ahead=batch.ahead * 2, extras=extras), 0)
        assert (terms(output)["margin"] > 0) == is_human


def test_dqfd_goes_on_from_its_offline_phase(scripted, tmp_path, games):
    class Watch(lfd.Callback):
        def on_step(self, trainer):
            human = trainer.batch.extras.get("is_human", torch.ones(0)).tolist()
            assert human == ([] if trainer.step <= 3 else [1] * 2 + [0] * 6)
            if trainer.step == 5:
                signal.raise_signal(signal.SIGINT)

    settings = {"out": tmp_path, "resume": True, "encoder": "tiny", "batch_size": 8}
    assert lfd.train("dqfd", scripted, steps=2, games=2, **settings)["online_frames"] == 0
    with pytest.raises(KeyboardInterrupt):
        lfd.train("dqfd", scripted, steps=3, frames=1001, callbacks=[Watch()], **settings)
    assert lfd.train("dqfd", scripted, **settings)["online_frames"] == frames_of(games) == 1001


@pytest.mark.parametrize(
    ("reward", "points", "rate", "wanted"),
    [
        ("relative", 32, 0, 8),
        ("relative", -32, 1, -1),
        ("clip", 32, 1, 1),
        ("relative", 0, 1, -0.06),
    ],
)
def test_fine_tuning_pays_a_power_of_the_points_and_charges_for_waiting(
    reward, points, rate, wanted, scripted, tmp_path, monkeypatch
):
    """The recordings' rewards are 1 point each, and 32^0.6 = 8. At a rate of 1, any points
    are at once the usual ones. A wait costs (1 - 0.98) * 3."""
    rollouts, add, play = [], ReplayBuffer.add, Game._play
    monkeypatch.setattr(actors, "IDLE_FRAMES", 0)
    monkeypatch.setattr(actors, "SCALE_RATE", rate)
    monkeypatch.setattr(ReplayBuffer, "add", lambda *a: rollouts.append(a[1]) or add(*a))
    monkeypatch.setattr(Game, "_play", lambda *a, **k: 0 * play(*a, **k) + points)
    settings = SPRITES | {"steps": 1, "frames": 100, "games": 1, "human_starts": 0}
    lfd.train("detached", scripted, out=tmp_path, reward=reward, **settings)
    paid = rollouts[0].rewards[rollouts[0].is_step].tolist()
    assert paid == pytest.approx([wanted] * max(1, len(paid)))


def test_waiting_is_free_in_a_game_without_lives(human, tmp_path, monkeypatch):
    """Nobody scores in Pong's first 100 frames."""
    rollouts, add = [], ReplayBuffer.add
    monkeypatch.setattr(actors, "IDLE_FRAMES", 0)
    monkeypatch.setattr(ReplayBuffer, "add", lambda *a: rollouts.append(a[1]) or add(*a))
    settings = SPRITES | {"steps": 1, "frames": 100, "games": 1, "human_starts": 0}
    lfd.train("detached", human("pong"), out=tmp_path, **settings)
    assert rollouts[0].is_step.any() and not rollouts[0].rewards.any()


def test_the_usual_points_follow_the_agents_own_across_a_resume(scripted, tmp_path, monkeypatch):
    """Each step pays 32 points, so each reward is less than the one before."""
    rollouts, add, play = [], ReplayBuffer.add, Game._play
    monkeypatch.setattr(ReplayBuffer, "add", lambda *a: rollouts.append(a[1]) or add(*a))
    monkeypatch.setattr(Game, "_play", lambda *a, **k: 0 * play(*a, **k) + 32)
    settings = SPRITES | {"steps": 1, "games": 1, "human_starts": 0, "resume": True}
    for frames in (100, 200):
        lfd.train("detached", scripted, out=tmp_path, frames=frames, **settings)
    paid = torch.cat([each.rewards[each.is_step] for each in rollouts])
    assert len(rollouts) == 2 and (paid.diff() < 0).all()
