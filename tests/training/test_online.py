import signal
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import lfd
from lfd.data.config import DataConfig
from lfd.play.game import Game
from lfd.play.protocol import MOST_EPISODES, MOST_SEED, Protocol
from lfd.runs.run import Run
from lfd.store.dataset import Dataset
from lfd.training.ranks import on_local_ranks
from lfd.training.sources import practice
from lfd.training.sources.replay import ReplayBuffer
from tests.agents.made_up import make, sample, terms
from tests.helpers import PLAIN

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


def frames_of(games):
    noops = sum(len(game.start.keys) for game in games if game.start.demonstration is None)
    return noops + sum(game.frames for game in games)


def test_every_frame_is_counted_across_an_interruption(run, scripted, tmp_path, games, monkeypatch):
    monkeypatch.setattr(practice, "STUCK_FRAMES", 30)  # many games
    settings = {"out": tmp_path / "ppo", "init": run, "frames": 1003, "online_frames": 200, **SMALL}
    with pytest.raises(KeyboardInterrupt):
        lfd.train("ppo", scripted, callbacks=[Interrupt()], **settings)
    assert Run(tmp_path / "ppo").config["online_frames"] == 200 + frames_of(games) < 1003
    result = lfd.train("ppo", scripted, resume=True, **settings)
    assert result["online_frames"] == 200 + frames_of(games) == 1003
    assert {None} < {game.start.demonstration for game in games} <= {None, 1, 2, 3}
    last_seed = Protocol(seed=MOST_SEED).episode_seed(MOST_EPISODES - 1)
    assert min(game.start.seed for game in games) > last_seed

    more = {"out": tmp_path / "ppo", "resume": True}
    assert lfd.train("ppo", scripted, frames=1100, **more)["online_frames"] == 1100
    with pytest.raises(lfd.LfdError, match="1100 frames already"):
        lfd.train("ppo", scripted, frames=900, **more)
    with pytest.raises(lfd.LfdError, match="starts with 1100 online"):
        lfd.train("ppo", scripted, out=tmp_path / "next", init=tmp_path / "ppo", frames=1100)


def test_no_held_out_step_gives_a_start(scripted, scripted_dump, tmp_path):
    def starts(dataset, **settings):
        openings = practice.Openings(Dataset(dataset), DataConfig(**settings), share=1)
        return [openings.draw(0, np.random.default_rng(seed)) for seed in range(200)]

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
    step, run = practice.Practice._step, tmp_path / "clone"
    lfd.train("bc", scripted, out=run, steps=20, **PLAIN)

    def pay_for_left(self, place, game, probabilities, stretch):
        step(self, place, game, probabilities, stretch)
        stretch.rewards[-1] = float(stretch.actions[-1] == 3)

    def left(**settings):
        settings |= {"frames": 768, "discount": 0, "learning_rate": 5e-3, "overwrite": True}
        lfd.train("ppo", scripted, out=tmp_path / "ppo", init=run, **SMALL, **settings)
        return Run(tmp_path / "ppo").agent().players()["pi"](pictures, PAST)[0, 3]

    monkeypatch.setattr(practice.Practice, "_step", pay_for_left)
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


def test_two_ranks_share_the_frames_and_resume(run, scripted, tmp_path):
    def train():
        with pytest.raises(KeyboardInterrupt):
            lfd.train("ppo", scripted, callbacks=[Stop()], **settings)
        return lfd.train("ppo", scripted, resume=True, **settings)

    class Stop(lfd.Callback):
        def on_step(self, trainer):
            if trainer.step == 3:
                signal.raise_signal(signal.SIGTERM)

    settings = {"out": tmp_path / "ppo", "init": run, "frames": 601, "cloning": 0.1, **SMALL}
    settings |= {"imitation_reward": "fairl", "warmup": 0.3}
    assert on_local_ranks(train, 2)["online_frames"] == 601


def test_the_replay_buffer_joins_stretches_and_stops_at_their_ends():
    def stretch(first, rewards, discounts):
        shades = range(first, first + len(rewards) + 1)
        stacks = [np.stack([np.full((84, 84), s + n, np.uint8) for n in (0, 1)]) for s in shades]
        actions = list(range(first, first + len(rewards)))
        return practice.Stretch(stacks, [[]] * len(stacks), [], actions, [], rewards, discounts)

    class UnderWay:
        over = False

    buffer, game = ReplayBuffer(capacity=4), UnderWay()
    buffer.add({game: stretch(0, [9.0, 1.0], [0.5, 0.5])})
    buffer.add({game: stretch(2, [2.0, 4.0, 8.0], [0.5, 0.0, 0.5])})  # a life ends at step 3
    in_order = SimpleNamespace(integers=lambda count, size: range(count))
    batch = buffer.sample(4, lfd.Needs(n_steps=(2,)), in_order)
    (ahead,) = batch.ahead
    assert batch.actions.tolist() == [1, 2, 3, 4]  # the oldest has gone
    assert ahead.rewards.tolist() == [1 + 2 / 2, 2 + 4 / 2, 4, 8]
    assert ahead.discounts.tolist() == [1 / 4, 0, 0, 1 / 2]
    assert ahead.observations[[0, 3], :, 0, 0].tolist() == [[3, 4], [5, 6]]


def test_only_the_demonstrators_actions_must_lead_by_the_margin():
    agent, batch = make("dqfd", margin=5), sample()
    for is_human in (True, False):
        extras = {"is_human": torch.tensor([is_human])}
        output = agent.loss(replace(batch, ahead=batch.ahead * 2, extras=extras), 0)
        assert (terms(output)["margin"] > 0) == is_human


@pytest.mark.parametrize("ranks", [1, 2])
def test_dqfd_goes_on_from_its_offline_phase(ranks, scripted, tmp_path, games):
    class Watch(lfd.Callback):
        def on_step(self, trainer):
            human = trainer.batch.extras.get("is_human", torch.ones(0)).tolist()
            assert human == ([] if trainer.step <= 3 else [1] * (2 // ranks) + [0] * (6 // ranks))
            if trainer.step == 5:
                signal.raise_signal(signal.SIGINT)

    def train():
        settings = {"out": tmp_path, "resume": True, "encoder": "tiny", "batch_size": 8, "games": 2}
        assert lfd.train("dqfd", scripted, steps=2, **settings)["online_frames"] == 0
        with pytest.raises(KeyboardInterrupt):
            lfd.train("dqfd", scripted, steps=3, frames=501, callbacks=[Watch()], **settings)
        return lfd.train("dqfd", scripted, **settings)

    assert on_local_ranks(train, ranks)["online_frames"] == 501
    assert frames_of(games) == (501 if ranks == 1 else 0)  # forks keep their games to themselves
