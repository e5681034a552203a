"""Categorical DQN (Bellemare et al. 2017)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, ClassVar

from torch import Tensor, nn

from lfd.agents.base import LossOutput, Players, Value, Values, summed
from lfd.agents.parts.bootstrapping import Bootstrapping, BootstrappingConfig
from lfd.batch import Batch, DataStats
from lfd.common.settings import Range, check_value
from lfd.losses import categorical, even_atoms, mean, project, take
from lfd.nets import Target, constant, network


@dataclass(frozen=True)
class C51Config(BootstrappingConfig):
    """Q-learning of each action's whole distribution of returns."""

    atoms: Annotated[int, Range(2, 1024)] = 51
    """The number of evenly spaced returns that a distribution lies on."""
    lowest_atom: Annotated[float, Range(-1e9, 1e9)] = -10.0
    """The lowest return of a distribution; lower ones are clipped to it."""
    highest_atom: float = 10.0
    """The highest return of a distribution; higher ones are clipped to it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_value("highest_atom", self.highest_atom, self.lowest_atom + 1e-3, 2e9)


class C51(Bootstrapping):
    Config = C51Config
    config: C51Config
    paper: ClassVar = {"n_step": 1, "learning_rate": 6.25e-05}

    def __init__(self, config: C51Config, stats: DataStats) -> None:
        super().__init__(config, stats)
        self.online = network(self.make_encoder(), stats.num_actions * config.atoms)
        self.online.extend([nn.Unflatten(1, (stats.num_actions, config.atoms)), nn.LogSoftmax(-1)])
        self.target = Target(self.online)
        self.atoms = constant(even_atoms(config.lowest_atom, config.highest_atom, config.atoms))

    def loss(self, batch: Batch, progress: float) -> LossOutput:
        log_probabilities, (ahead,) = self.online(batch.observations), batch.ahead
        next_q = self._of_best_action(self.target(ahead.observations))
        points = ahead.rewards[:, None] + ahead.discounts[:, None] * self.atoms
        targets = project(points, next_q, self.atoms)
        losses = {"td": categorical(take(log_probabilities, batch.actions), targets)}
        q = mean(log_probabilities.detach().exp(), self.atoms)
        return summed(losses, scores=q, metrics={"q": take(q, batch.actions)})

    def _of_best_action(self, log_probabilities: Tensor) -> Tensor:
        probabilities = log_probabilities.exp()
        return take(probabilities, mean(probabilities, self.atoms).argmax(-1))

    def q(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        return mean(self.online(observations).exp(), self.atoms)

    def players(self) -> Players:
        return {"greedy": self.greedy(self.q)}

    def values(self, observations: Tensor, past_actions: Tensor) -> Values:
        probabilities = self._of_best_action(self.online(observations))
        return {
            "q": Value(mean(probabilities, self.atoms), "discounted", self.atoms, probabilities)
        }

    def _ignored(self) -> Iterator[tuple[str, str]]:
        yield "label label_window success_weight", "this agent clones nothing"
