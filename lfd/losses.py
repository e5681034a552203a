"""Pure functions that give one number for each sample. The loop weights and averages them.

Unless stated, `logits`, `q` and `probabilities` are [B, A], `actions` are int64 [B], and results
are [B]. CE is the cross-entropy, and sg stops the gradient.
"""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.functional import one_hot, pad, softplus

Distance = Literal["l1", "l2", "huber"]
MARGIN, PENALTY_WEIGHT, MAX_FAIRL_LOGIT = 0.8, 10, 5
MIN_PROBABILITY = 1e-12
"""Keeps logarithms finite, since holding FIRE leaves some actions no probability at all."""


# Values


def take(values: Tensor, actions: Tensor) -> Tensor:
    """Each sample's entry for its action: values [B, A, ...], actions [B] int64 -> [B, ...]."""
    return values[torch.arange(actions.shape[0], device=actions.device), actions]


def regression(errors: Tensor, distance: Distance) -> Tensor:
    """|e|, e², or Huber's (1964) loss: e²/2 up to |e| = 1, and |e| - 1/2 beyond."""
    if distance == "huber":
        return functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")
    return errors.abs() if distance == "l1" else errors.square()


def expected(logits: Tensor, q: Tensor) -> Tensor:
    """Σ π(b) Q(b), the bootstrap of Expected Sarsa (Sutton and Barto 2018, eq. 6.9)."""
    return (logits.softmax(-1) * q).sum(-1)


def double_q(target_q: Tensor, online_q: Tensor) -> Tensor:
    """The target's value of the online network's choice (van Hasselt et al. 2016, eq. 4)."""
    return take(target_q, online_q.argmax(-1))


def with_margin(q: Tensor, actions: Tensor, margin: float = MARGIN) -> Tensor:
    """Q(b) + margin · 1(b ≠ a) (Hester et al. 2018, inside their J_E) -> [B, A]."""
    return q + margin * (torch.arange(q.shape[-1], device=q.device) != actions[:, None])


def large_margin(q: Tensor, actions: Tensor, margin: float) -> Tensor:
    """How far the action falls short of leading by the margin (Hester et al. 2018, J_E)."""
    return with_margin(q, actions, margin).amax(-1) - take(q, actions)


def margin_target(
    target_q: Tensor, online_q: Tensor, actions: Tensor, expert_weights: Tensor
) -> Tensor:
    """Sarsa's bootstrap for good players, mixed for weaker ones with Hester et al.'s margin."""
    trust = (expert_weights / 2).clamp(max=1)
    rival = double_q(target_q, with_margin(online_q, actions))
    return trust * take(target_q, actions) + (1 - trust) * rival


def conservative(q: Tensor, actions: Tensor) -> Tensor:
    """ln Σ exp Q(b) - Q(a), the penalty of CQL(H) (Kumar et al. 2020, eq. 4)."""
    return cross_entropy(q, actions)


def spread(q: Tensor) -> Tensor:
    """The variance of Q over the actions: a ridge penalty (Hoerl and Kennard 1970)."""
    return q.var(-1, correction=0)


def bcq_masked(q: Tensor, logits: Tensor, threshold: float) -> Tensor:
    """Q, but -inf where β(b) / max β is under the threshold (Fujimoto et al. 2019) -> [B, A]."""
    relative = (logits - logits.amax(-1, keepdim=True)).exp()
    return q.masked_fill(relative < threshold, -torch.inf)


def expectile(errors: Tensor, level: float) -> Tensor:
    """|τ - 1(e < 0)| · e² (Kostrikov et al. 2022)."""
    return torch.where(errors < 0, 1 - level, level) * errors.square()


def soft_value(logits: Tensor, q: Tensor, alpha: Tensor) -> Tensor:
    """Σ π(b) [Q(b) - α ln π(b)] (Christodoulou 2019)."""
    return expected(logits, q - alpha * logits.log_softmax(-1))


# Cloning


def cross_entropy(logits: Tensor, actions: Tensor) -> Tensor:
    """-ln p(a), the cloning loss (Pomerleau 1991). `actions` may be probabilities [B, A]."""
    return functional.cross_entropy(logits, actions, reduction="none")


def class_weights(frequencies: Tensor, actions: Tensor) -> Tensor:
    """min(10, max h / h(a)) for frequencies h [A], scaled to a mean of 1 over the batch."""
    weights = (frequencies.max() / frequencies[actions]).clamp(max=10)
    return weights / weights.mean()


def masked_mean(losses: Tensor, known: Tensor) -> Tensor:
    """Terms [B] whose mean is that of the `known` entries of `losses`. Both are [B, N].

    Dividing by the batch's size instead would let the weight drift with the share that is missing.
    """
    return (losses * known).sum(1) * len(losses) / known.sum().clamp(min=1)


# Improving on the demonstrators' policy β


def truncated_ratio(logits: Tensor, beta_logits: Tensor, actions: Tensor) -> Tensor:
    """min(1, π(a) / β(a)), without gradient (Munos et al. 2016, Retrace's coefficient)."""
    log_ratio = cross_entropy(beta_logits, actions) - cross_entropy(logits, actions)
    return log_ratio.detach().clamp(max=0).exp()


def policy_gradient(logits: Tensor, beta_logits: Tensor, actions: Tensor, gains: Tensor) -> Tensor:
    """sg[min(1, π/β) · gain] · CE(π, a): the gradient of Degris et al. 2012, truncated."""
    weights = truncated_ratio(logits, beta_logits, actions) * gains.detach()
    return weights * cross_entropy(logits, actions)


def standardised(advantages: Tensor) -> Tensor:
    """Over the batch's root mean square, and at most 2, so that no one sample dominates."""
    return (advantages / (advantages.square().mean().sqrt() + 1e-8)).clamp(max=2)


def advantage_weighted(logits: Tensor, actions: Tensor, advantages: Tensor) -> Tensor:
    """sg[min(exp(advantage), 100)] · CE(π, a) (Kostrikov et al. 2022)."""
    return advantages.detach().exp().clamp(max=100) * cross_entropy(logits, actions)


def normalised_q(logits: Tensor, q: Tensor, actions: Tensor) -> Tensor:
    """Σ π(b) sg Q(b), over the batch's mean |Q(a)| (Fujimoto and Gu 2021)."""
    q = q.detach()
    return expected(logits, q) / (take(q, actions).abs().mean() + 1e-8)


def smoothed(logits: Tensor, share: float) -> Tensor:
    """π mixed with uniform play: TD3's target noise (Fujimoto et al. 2018) -> [B, A]."""
    return (1 - share) * logits.softmax(-1) + share / logits.shape[-1]


def entropy(logits: Tensor) -> Tensor:
    """-Σ π ln π, the bonus of soft actor-critic (Haarnoja et al. 2018)."""
    return -(logits.softmax(-1) * logits.log_softmax(-1)).sum(-1)


# Distributions of returns, on evenly spaced, rising atoms [N]


def even_atoms(low: float, high: float, count: int) -> Tensor:
    """Atoms from `low` to `high`, or over a width of 1 where those are equal."""
    return torch.linspace(low, high if high > low else low + 1, count)


def mean(probabilities: Tensor, atoms: Tensor) -> Tensor:
    """The mean return: probabilities [..., N] -> [...]."""
    return (probabilities * atoms).sum(-1)


def bins(returns: Tensor, atoms: Tensor) -> Tensor:
    """The index of the first atom at or above each return, or of the last: [B] -> int64 [B]."""
    return torch.bucketize(returns, atoms).clamp(max=len(atoms) - 1)


def wasserstein(logits: Tensor, targets: Tensor) -> Tensor:
    """The mean over atoms of |predicted CDF - target CDF| (Vallender 1974).

    Shapes: logits [B, N], targets [B] int64 or probabilities [B, N] -> [B].
    """
    masses = targets if targets.ndim == 2 else one_hot(targets, logits.shape[-1])
    return (logits.softmax(-1) - masses).cumsum(-1).abs().mean(-1)


def quantile(probabilities: Tensor, atoms: Tensor, level: float) -> Tensor:
    """The first atom whose CDF exceeds `level`, or the last: [B, N] -> [B]."""
    return atoms[(probabilities.cumsum(-1) <= level).sum(-1).clamp(max=len(atoms) - 1)]


def project(points: Tensor, probabilities: Tensor, atoms: Tensor) -> Tensor:
    """Share each point's mass between the two atoms nearest it (Bellemare et al. 2017, eq. 7).

    Shapes: points and probabilities [B, M] -> [B, N].
    """
    last = len(atoms) - 1
    indices = ((points - atoms[0]) / (atoms[-1] - atoms[0]) * last).clamp(0, last)
    # Always two different atoms, or a point exactly on one would lose its mass.
    lower = indices.long().clamp(0, last - 1)
    upper_mass = probabilities * (indices - lower)
    masses = points.new_zeros(points.shape[0], len(atoms))
    masses.scatter_add_(1, lower, probabilities - upper_mass)
    return masses.scatter_add_(1, lower + 1, upper_mass)


def categorical(log_probabilities: Tensor, targets: Tensor) -> Tensor:
    """-Σ m ln p (Bellemare et al. 2017, algorithm 1): both [B, N] -> [B]."""
    return -(targets * log_probabilities).sum(-1)


def convolve(first: Tensor, second: Tensor) -> Tensor:
    """The distribution of a sum of independent terms: [B, N] and [B, M] -> [B, N + M - 1]."""
    count = first.shape[-1]
    windows = pad(second, (count - 1, count - 1)).unfold(-1, count, 1)
    return (windows * first.flip(-1)[:, None]).sum(-1)


# Learning from the agent's own latest play


def generalized_advantages(
    rewards: Tensor, discounts: Tensor, values: Tensor, is_step: Tensor, trace: float
) -> Tensor:
    """GAE (Schulman et al. 2016, eq. 16) with λ = `trace`. Shapes: all [N] -> [N].

    Each row leads to the next. A row that is not a step only gives a value to bootstrap from.
    """
    errors = (rewards + discounts * values.roll(-1) - values) * is_step
    advantages, decays = errors.tolist(), (trace * discounts * is_step).tolist()
    for row in reversed(range(len(advantages) - 1)):
        advantages[row] += decays[row] * advantages[row + 1]
    return torch.tensor(advantages, device=values.device)


def clipped_surrogate(ratios: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """-min(ρA, clip(ρ, 1 - ε, 1 + ε) A) (Schulman et al. 2017, eq. 7)."""
    return -torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages)


def probability_ratios(probabilities: Tensor, actions: Tensor, old: Tensor) -> Tensor:
    """ρ = π(a) / π_old(a), where `old` is [B]."""
    return take(probabilities, actions) / old


def entropy_of(probabilities: Tensor) -> Tensor:
    """-Σ π ln π, the bonus of Schulman et al. 2017, eq. 9."""
    return -(probabilities * _log(probabilities)).sum(-1)


def kl_divergence(teacher: Tensor, student: Tensor) -> Tensor:
    """KL(teacher ‖ student), as in kickstarting (Schmitt et al. 2018). [B, A] twice -> [B]."""
    return (teacher * (_log(teacher) - _log(student))).sum(-1)


def _log(probabilities: Tensor) -> Tensor:
    return (probabilities + MIN_PROBABILITY).log()


# Adversarial imitation. A logit f(s, a) is high for a person's step, and low for the agent's


def discriminator_loss(human: Tensor, agent: Tensor, form: str) -> Tensor:
    """Cross-entropy (Ho and Ermon 2016), or the critic's loss of Arjovsky et al. 2017."""
    if form == "wasserstein":
        return agent - human
    return (softplus(-human) + softplus(agent)) / 2


def gradient_penalty(logits: Tensor, inputs: Tensor) -> Tensor:
    """10 (‖∇f‖ - 1)² (Gulrajani et al. 2017). Shapes: logits [B], inputs [B, D] -> [B]."""
    (gradients,) = torch.autograd.grad(logits.sum(), inputs, create_graph=True)
    return PENALTY_WEIGHT * (gradients.norm(dim=-1) - 1).square()


def imitation_reward(logits: Tensor, form: str) -> Tensor:
    """GAIL's -ln(1 - D), FAIRL's -f e^f, and otherwise f (Ghasemipour et al. 2019)."""
    if form == "gail":
        return softplus(logits)
    if form == "fairl":
        clipped = logits.clamp(-MAX_FAIRL_LOGIT, MAX_FAIRL_LOGIT)
        return -clipped * clipped.exp()
    return logits
