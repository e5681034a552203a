"""Compare the losses of cql and bcq with d3rlpy's, on the same batch and weights.

    make peers && .venv/bin/python -m benchmarks.d3rlpy_losses

d3rlpy cannot be installed beside lfd, so this file also runs itself in the peers' environment.
There d3rlpy makes the weights and the batch, and reports its losses. Here lfd takes them over.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from torch import nn

PEERS = Path(__file__).parent / "work/peers/bin/python"
BATCH, ACTIONS, DISCOUNT, TOLERANCE = 64, 6, 0.99, 1e-5
SHAPE = (4, 84, 84)
LOGIT_PENALTY = 0.01


def ask_d3rlpy(out: Path) -> None:
    from d3rlpy.algos import DiscreteBCQConfig, DiscreteCQLConfig
    from d3rlpy.torch_utility import TorchMiniBatch

    torch.manual_seed(0)
    # Of differing brightness, so that the networks tell the samples apart.
    pictures = (256 * torch.rand(2, BATCH, 1, 1, 1) * torch.rand(2, BATCH, *SHAPE)).byte()
    actions, rewards = torch.randint(ACTIONS, (BATCH,)), torch.randn(BATCH)
    terminals = (torch.rand(BATCH) < 0.2).float()
    batch = TorchMiniBatch(
        observations=pictures[0] / 255,
        actions=actions[:, None].float(),
        rewards=rewards[:, None],
        next_observations=pictures[1] / 255,
        next_actions=torch.zeros(BATCH, 1),
        returns_to_go=torch.zeros(BATCH, 1),
        terminals=terminals[:, None],
        intervals=torch.ones(BATCH, 1),
        device="cpu:0",
    )
    answer = {"batch": (pictures, actions, rewards, terminals)}
    for name, config in {
        "cql": DiscreteCQLConfig(gamma=DISCOUNT, alpha=1.0),
        "bcq": DiscreteBCQConfig(gamma=DISCOUNT, action_flexibility=0.3, beta=LOGIT_PENALTY),
    }.items():
        algorithm = config.create(device="cpu:0")
        algorithm.create_impl(SHAPE, ACTIONS)
        modules = algorithm.impl.modules
        networks = {"online": modules.q_funcs, "target": modules.targ_q_funcs}
        networks |= {"beta": modules.imitator._fc} if name == "bcq" else {}
        # Large, unequal weights, so that the choice of the bootstrap's action matters.
        for network in networks.values():
            for weights in network.parameters():
                if weights.ndim > 1:
                    nn.init.kaiming_normal_(weights, nonlinearity="relu").data.mul_(1.3)
        losses = algorithm.impl.compute_loss(batch, algorithm.impl.compute_target(batch))
        answer[name] = {
            "weights": {key: list(net.state_dict().values()) for key, net in networks.items()},
            "losses": {key: value.item() for key, value in vars(losses).items()},
        }
    torch.save(answer, out)


def take_over(network: nn.Module, weights: list[torch.Tensor]) -> None:
    """Load d3rlpy's weights. lfd folds 4x4 patches into channels, and flattens channels last."""
    if len(weights) > 2:
        weights[0] = weights[0].view(32, 4, 2, 4, 2, 4).permute(0, 1, 3, 5, 2, 4).flatten(1, 3)
        weights[6] = weights[6].view(512, 64, 7, 7).permute(0, 2, 3, 1).flatten(1)
    network.load_state_dict(dict(zip(network.state_dict(), weights, strict=True)))


def ask_lfd(name: str, answer: dict) -> dict[str, float]:
    """lfd's losses, under d3rlpy's names."""
    from lfd.agents import agent_class
    from lfd.atari.actions import AXES
    from lfd.batch import Ahead, Batch, DataStats

    even = (1 / ACTIONS,) * ACTIONS
    stats = DataStats("pong", (*range(ACTIONS),), AXES[:ACTIONS], even, even, 1, {}, 1, 4, 4, "max")
    kind = agent_class(name)
    agent = kind(kind.Config(encoder="nature", norm="none", frame_differences=False), stats)
    for part, weights in answer[name]["weights"].items():
        take_over(getattr(agent, part), weights)

    pictures, actions, rewards, terminals = answer["batch"]
    unused = torch.zeros(BATCH, 0)
    ahead = Ahead(rewards, DISCOUNT * (1 - terminals), pictures[1], unused, unused)
    batch = Batch(unused, pictures[0], actions, actions, {}, {}, unused, unused, unused, (ahead,))
    output = agent.loss(batch, 0.0)
    losses = {"loss": output.per_sample, **output.metrics}
    if name == "bcq":
        # d3rlpy penalises log-probabilities, where lfd penalises the raw logits.
        _, logits = agent.heads(batch.observations)
        theirs = LOGIT_PENALTY * logits.log_softmax(-1).square().mean(-1)
        print(
            f"bcq's penalty: {losses['logits_loss'].mean():.6f} on logits, as lfd trains;", end=" "
        )
        print(f"{theirs.mean():.6f} on log-probabilities, as compared below")
        losses["imitator_loss"] = losses["beta_loss"] + theirs
        losses["loss"] = losses["loss"] - losses["logits_loss"] + theirs
    return {key: value.mean().item() for key, value in losses.items()}


def main() -> None:
    if not PEERS.exists():
        sys.exit(f"{PEERS} is missing; run make peers")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "answer.pt"
        subprocess.run([PEERS, __file__, file], check=True, stdout=subprocess.DEVNULL)
        answer = torch.load(file)
    ours, agree = {name: ask_lfd(name, answer) for name in ("cql", "bcq")}, True
    print(f"{'':22}{'d3rlpy':>10}{'lfd':>10}")
    for name, losses in ours.items():
        for term, theirs in answer[name]["losses"].items():
            print(f"{name} {term:18}{theirs:10.6f}{losses[term]:10.6f}")
            agree &= abs(theirs - losses[term]) < TOLERANCE
    if not agree:
        sys.exit(f"they differ by more than {TOLERANCE}")


if __name__ == "__main__":
    if sys.argv[1:]:
        ask_d3rlpy(Path(sys.argv[1]))
    else:
        main()
