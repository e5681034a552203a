"""Learning in the emulator: collect, then update. An offline phase may come first.

Each rank has its own games. Games and replay buffers are too large to go into checkpoints.
"""

import math
from collections.abc import Generator, Iterator
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lfd.agents.online import OnlineAgent, ReplayAgent, Rollout
from lfd.agents.ppo import PRETRAINING_RATE, Ppo
from lfd.batch import Ahead, Batch, Needs, joined, mapped
from lfd.common.threads import torch_threads
from lfd.data.config import DataConfig
from lfd.training.actors import Actors, Openings, shares
from lfd.training.callbacks.validation import calibrate
from lfd.training.learner import Update
from lfd.training.machine import uploaded
from lfd.training.offline import Demonstrations, OfflineLoop
from lfd.training.trainer import Trainer

OFFLINE_SHARE = 0.25
"""The offline phase's share of the progress that score checks and the progress bar read."""
MIN_PARALLEL_FRAMES = 100_000
"""With fewer frames to play, starting actor processes costs more time than it saves."""
ROUND_STEPS = 32
"""The steps that each game plays between two updates of the actors' weights."""
FILLING_SHARE = 0.01
"""The share of the frames that fills the replay buffer before the first update."""


class OnlineLoop(OfflineLoop):
    """An optional offline phase, then play. All ranks together play exactly `budget` frames."""

    def __init__(
        self,
        agent: OnlineAgent,
        demonstrations: Demonstrations,
        data: DataConfig,
        budget: float,
        offline_first: bool,
    ) -> None:
        super().__init__(demonstrations)
        self.agent, self.data, self.budget, self.offline_first = agent, data, budget, offline_first
        samples = demonstrations.data
        self.openings = Openings(samples._dataset, samples._table.spans, agent.config.human_starts)
        self.learnt: float = 0
        """The frames that have been learnt from."""
        self.offline_seconds = math.inf
        self.reward_scale = agent.stats.reward_scale
        self._scores: list[float] = []

    def steps(self, trainer: Trainer) -> Generator[None, None, None]:
        if not self.frames:
            yield from super().steps(trainer) if self.offline_first else ()
            calibrate(trainer, self.demonstrations.data, final=True)
            self.agent.go_online()
            for callback in trainer.callbacks if trainer.step else ():
                callback._on_online(trainer)
            self.offline_seconds = trainer.seconds
        threads, ranks = torch.get_num_threads(), trainer.ranks
        parallel = threads > 1 and self.budget - self.frames >= MIN_PARALLEL_FRAMES
        processes = min(threads, self.agent.config.games // 2) * parallel
        seed = [trainer.config.seed, ranks.rank, self.frames]
        with Actors(self.agent, self.openings, self.data, processes, seed) as actors:
            self._scores = actors.scores
            yield from self.online_steps(trainer, actors)

    def online_steps(self, trainer: Trainer, actors: Actors) -> Iterator[None]:
        raise NotImplementedError

    def start_round(self, trainer: Trainer, actors: Actors, steps: int, epsilon: float) -> None:
        """Start playing `steps` steps over all ranks, or the rest. Their frames count from now."""
        frames, left = steps * self.agent.stats.frame_skip, self.budget - self.frames
        frames = int(left) if left < 1.5 * frames else frames
        self.frames += frames
        own = shares(frames, trainer.ranks.size)[trainer.ranks.rank]
        actors.start(own, epsilon, self.reward_scale)

    def end_round(self, trainer: Trainer, actors: Actors) -> Rollout:
        rollout, self.reward_scale = actors.wait()
        return rollout.to(trainer.device)

    def online_progress(self, trainer: Trainer) -> float:
        minutes = self.agent.config.online_minutes or math.inf
        by_clock = max(0.0, trainer.seconds - self.offline_seconds) / (60 * minutes)
        by_budget = 0.0 if self.offline_first else trainer.spent()
        return min(1.0, max(self.learnt / self.budget, by_clock, by_budget))

    def progress(self, trainer: Trainer) -> float:
        share = OFFLINE_SHARE * self.offline_first
        offline = 1.0 if self.frames else trainer.spent()
        return 1 - share * (1 - offline) - (1 - share) * (1 - self.online_progress(trainer))

    def take_metrics(self) -> dict[str, float]:
        """The frames, and this rank's mean score in the games from a reset that have ended."""
        score = {"practice_score": fmean(self._scores)} if self._scores else {}
        self._scores.clear()
        return {"frames": self.frames} | score

    def state_dict(self) -> dict[str, Any]:
        online = {"frames": self.frames, "offline_seconds": self.offline_seconds, "queue": []}
        online["reward_scale"] = self.reward_scale
        return super().state_dict() | (online if self.frames else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Also loads an offline run's state. Frames played but not learnt from still count."""
        super().load_state_dict(state)
        self.learnt = self.frames = state.get("frames", 0)
        self.offline_seconds = state.get("offline_seconds", math.inf)
        self.reward_scale = state.get("reward_scale", self.reward_scale)


class OnPolicyLoop(OnlineLoop):
    """Play a rollout, and learn from it in a few passes."""

    agent: Ppo

    def adjusted(self, update: Update, trainer: Trainer) -> Update:
        return replace(update, rate=PRETRAINING_RATE)

    def online_steps(self, trainer: Trainer, actors: Actors) -> Iterator[None]:
        agent, config, size = self.agent, self.agent.config, trainer.config.batch_size
        weights = torch.ones(size // trainer.ranks.size, device=trainer.device)
        self.demonstrations.resize(size)

        def plan(_: int) -> tuple[float, Needs]:
            return self.online_progress(trainer), Needs()

        def loss(batches: Any, progress: float) -> Any:
            return agent.update_loss(batches[0], batches[1], progress)

        while True:
            self.start_round(trainer, actors, config.rollout_steps, epsilon=0.0)
            rollout = self.end_round(trainer, actors)
            steps = (self.frames - self.learnt) / agent.stats.frame_skip
            marks = np.linspace(
                self.learnt, self.frames, math.ceil(config.epochs * steps / size) + 1
            )
            decay = 1 - self.online_progress(trainer)
            minibatches = agent.minibatches(rollout, len(marks) - 1, len(weights), decay)
            for minibatch, learnt in zip(minibatches, marks[1:].tolist(), strict=True):
                human = None
                if agent.reads_demonstrations:
                    drawn = self.demonstrations.draw(plan)
                    human = drawn.gather(drawn.inputs)
                progress = self.online_progress(trainer)
                errors = trainer.update(Update((minibatch, human), weights, progress, loss=loss))
                if human:
                    self.demonstrations.advance(torch.ones_like(errors), plan)
                self.learnt = learnt
                yield


class ReplayLoop(OnlineLoop):
    """Learn from a replay buffer, and perhaps the demonstrations, while the actors play on."""

    agent: ReplayAgent

    def online_steps(self, trainer: Trainer, actors: Actors) -> Iterator[None]:
        agent, config, ranks = self.agent, self.agent.config, trainer.ranks
        (n_steps, share), size = agent.replay_plan(), trainer.config.batch_size // ranks.size
        human = min(max(1, round(size * share)), max(1, size - 1)) if share else 0
        ones = torch.ones(max(1, size - human), device=trainer.device)
        self.demonstrations.resize(max(1, human) * ranks.size)
        buffer = ReplayBuffer(config.replay_steps // ranks.size, agent.stats.history, n_steps)
        random = np.random.default_rng([trainer.config.seed, ranks.rank, self.frames])

        def plan(_: int) -> tuple[float, Needs]:
            return self.online_progress(trainer), Needs(n_steps=n_steps)

        # The actors need the cores, and this small network gains little from more threads.
        with torch_threads(max(1, torch.get_num_threads() // 4) if actors.remotes else None):
            for learnt in self._rounds(trainer, actors, buffer):
                rows = uploaded(
                    torch.from_numpy(random.choice(buffer.steps, len(ones))), ones.device
                )
                update = Update(rows, ones, plan(0)[0], buffer.gather, agent.replay_loss, "replay")
                if human:
                    update = _with_demonstrations(self.demonstrations.draw(plan), update)
                errors = trainer.update(update)
                frames, self.learnt = round(learnt) - round(self.learnt), learnt
                agent.after_replay(trainer.step, self.online_progress(trainer), frames)
                if human:
                    self.demonstrations.advance(errors, plan)
                yield

    def _rounds(self, trainer: Trainer, actors: Actors, buffer: "ReplayBuffer") -> Iterator[float]:
        """Keep the actors filling the buffer. Yields, for each update, the frames learnt from."""
        config, filled = self.agent.config, self.frames + FILLING_SHARE * self.budget
        steps, skip = ROUND_STEPS * config.games * trainer.ranks.size, self.agent.stats.frame_skip
        self.start_round(trainer, actors, steps, config.exploration)
        while True:
            buffer.add(self.end_round(trainer, actors))
            if (played := self.frames) < self.budget:
                epsilon = config.exploration * (1 - self.online_progress(trainer))
                self.start_round(trainer, actors, steps, epsilon)
            if played >= min(filled, self.budget):
                updates = math.ceil((played - self.learnt) / (skip * config.steps_per_update))
                yield from np.linspace(self.learnt, played, updates + 1)[1:].tolist()


def _with_demonstrations(human: Update, own: Update) -> Update:
    def gather(inputs: tuple[Any, Any]) -> Batch:
        both = joined(human.gather(inputs[0]), own.gather(inputs[1]))
        is_human = torch.arange(len(both.actions), device=own.weights.device) < len(human.weights)
        return replace(both, extras={"is_human": is_human})

    weights = torch.cat([human.weights, own.weights])
    return replace(own, inputs=(human.inputs, own.inputs), weights=weights, gather=gather)


class ReplayBuffer:
    """A ring buffer of rollout rows, on their device. `steps` lists the rows to sample from."""

    rows: Rollout

    def __init__(self, capacity: int, history: int, n_steps: tuple[int, ...]) -> None:
        self.capacity, self.history, self.n_steps = capacity, history, n_steps
        self._written = 0

    def add(self, rollout: Rollout) -> None:
        rollout, count = replace(rollout, ram=rollout.ram[:, :0]), len(rollout.actions)
        rollout = replace(rollout, past_actions=rollout.past_actions[:, :0].long())
        if not self._written:
            self.capacity = max(self.capacity, 4 * count)
            self.rows = mapped(lambda x: x.new_empty(self.capacity, *x.shape[1:]), rollout)
            self._is_step = np.zeros(self.capacity, bool)
        at = np.arange(self._written, self._written + count + self.history) % self.capacity
        new = torch.from_numpy(at[:count]).to(rollout.actions.device)
        mapped(lambda ring, x: ring.index_copy_(0, new, x), self.rows, rollout)
        # The oldest rows have just lost the frames that came before them.
        self._is_step[at] = np.pad(rollout.is_step.numpy(force=True), (0, self.history))
        self.steps, self._written = np.flatnonzero(self._is_step), self._written + count

    def gather(self, rows: Tensor) -> Batch:
        """A batch of the steps at these rows. Their Monte-Carlo returns are marked as unknown."""
        actions, zeros = self.rows.actions[rows], torch.zeros(len(rows), device=rows.device)
        kinds, none = ("discounted", "short", "final"), self.rows.past_actions[rows]
        ahead, reached = zip(*(self._ahead(rows, n) for n in self.n_steps), strict=True)
        return Batch(
            indices=rows,
            observations=self.rows.observations(rows, self.history),
            actions=actions,
            labels=actions,
            returns=dict.fromkeys(kinds, zeros),
            known=dict.fromkeys(kinds, zeros.bool()),
            expert_weights=zeros,
            past_actions=none,
            future_actions=none,
            ahead=ahead,
            other_labels=none,
            extras={"next_priors": self.rows.priors[reached[0]]},
        )

    def _ahead(self, rows: Tensor, n: int) -> tuple[Ahead, Tensor]:
        """The n-step transitions, shorter where a segment ends, and the rows that they reach."""
        ring, span = (
            self.rows,
            (rows[:, None] + torch.arange(n, device=rows.device)) % self.capacity,
        )
        inside = ring.is_step[span].cumprod(1).bool()
        discounts = ring.discounts[span].where(inside, 1).cumprod(1)
        rewards = ring.rewards[span].where(inside, 0)
        total = rewards[:, 0] + (rewards[:, 1:] * discounts[:, :-1]).sum(1)
        reached = (rows + inside.sum(1)) % self.capacity
        state = ring.observations(reached, self.history), ring.actions[reached]
        return Ahead(total, discounts[:, -1], *state, ring.past_actions[reached]), reached
