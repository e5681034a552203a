import torch
from pytest import approx

from examples.ensemble import LOG_VARIANCES, Ensemble, bounded, gaussian_loss, penalised, train


def test_the_bounded_variance_and_its_loss():
    log_variance = bounded(torch.tensor(0.0, dtype=torch.float64), *LOG_VARIANCES)
    assert log_variance.item() == approx(-0.474004, abs=1e-6)
    assert gaussian_loss(torch.tensor(1.0), log_variance).item() == approx(0.566205, abs=1e-6)


def test_disagreement_costs():
    assert penalised(torch.ones(2, 1), torch.tensor([[[1.0]], [[3.0]]]), 0.5).item() == 0.5


def test_the_planner_finds_the_action_that_pays_a_step_later():
    torch.manual_seed(0)
    actions = torch.randint(2, (200,))
    x = actions.roll(1).float()[:, None]  # the state is the key before, and is also the reward
    model = Ensemble(1, 2)
    train(model, x, actions, x[:, 0], torch.arange(200).flip(0), 60)
    chosen = model.plan(x[:100], torch.full((100, 2), 0.5), 0.0)
    assert chosen[:, 1].mean() > 0.7
    assert model.plan(x[:1], torch.tensor([[1.0, 0]]), 0.0).tolist() == [[1, 0]]
