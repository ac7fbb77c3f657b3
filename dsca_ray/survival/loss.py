"""Discrete-time survival: hazard logits to curves, and their negative log-likelihood."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid


def survival_curves(logits: Tensor) -> Tensor:
    """S(k) = Π_{j ≤ k} (1 − h_j), [..., bins]."""
    return logsigmoid(-logits).cumsum(-1).exp()


def survival_loss(logits: Tensor, bins: Tensor, events: Tensor, alpha: float = 0.0) -> Tensor:
    """Each patient's loss, [..., patients], from logits [..., patients, bins].

    With an event in bin t it is −log S(t − 1) − log h_t; censored there, −(1 − α) log S(t).
    """
    steps = torch.arange(logits.shape[-1], device=logits.device)
    died = (steps == bins[:, None]) & events[:, None]
    log_likelihood = (logsigmoid(torch.where(died, logits, -logits)) * (steps <= bins[:, None])).sum(-1)
    return -torch.where(events, log_likelihood, (1 - alpha) * log_likelihood)
