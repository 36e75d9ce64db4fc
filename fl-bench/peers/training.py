"""A client's round in PyTorch.

It is written for speed: tensors on the device and no DataLoader, one model for each process, and
one call to load its weights or to take a step. Nothing here waits for a GPU until `accuracy`.
pfl takes the data, the models and the optimisers, and has a training loop of its own.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import torch
from networks import build
from rows import load
from torch import Tensor, nn
from workload import Workload

Weights = dict[str, Tensor]


def tune(threads: int) -> None:
    torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = True


def shard(workload: Workload, client: int) -> tuple[Tensor, Tensor]:
    """The rows of a client's steps: its own in a new order, and again if `steps` needs more."""
    (x, y), _, _, prepare = load(workload.data)
    size = len(x) // workload.clients
    needed = workload.steps * workload.batch if workload.steps else size
    orders = [torch.randperm(size, device=x.device) for _ in range(0, needed, size)]
    rows = (orders[0] if needed == size else torch.cat(orders)[:needed]).add_(client * size)
    return prepare(x.index_select(0, rows)), y.index_select(0, rows)


def loss(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    return nn.functional.cross_entropy(model(x), y if y.ndim == 1 else y.flatten())


def is_plain_sgd(workload: Workload) -> bool:
    return workload.optimizer == "sgd" and not workload.momentum


def optimizer_maker(workload: Workload) -> Callable[..., torch.optim.Optimizer]:
    if workload.optimizer == "adam":
        return partial(torch.optim.Adam, fused=True)
    if workload.momentum:
        return partial(torch.optim.SGD, momentum=workload.momentum, fused=True)
    return torch.optim.SGD


class Resident(NamedTuple):
    """A process's model, with the lists that would otherwise be made for each client."""

    model: nn.Module
    state: Weights
    parameters: list[Tensor]
    values: list[Tensor]


@cache
def resident(workload: Workload) -> Resident:
    model = build(workload)
    parameters = list(model.parameters())
    return Resident(model, model.state_dict(), parameters, [it.detach() for it in parameters])


def assign(state: Weights, weights: Weights) -> None:
    torch._foreach_copy_(list(state.values()), [weights[name] for name in state])


def train(workload: Workload, weights: Weights, client: int) -> Weights:
    """The result is valid until the next call."""
    model, state, parameters, values = resident(workload)
    assign(state, weights)
    x, y = shard(workload, client)
    batches = zip(x.split(workload.batch), y.split(workload.batch), strict=True)
    if is_plain_sgd(workload):
        # Going around `torch.optim` saves more than a small step takes.
        for batch in batches:
            gradients = torch.autograd.grad(loss(model, *batch), parameters)
            torch._foreach_add_(values, gradients, alpha=-workload.lr)
    else:
        optimizer = optimizer_maker(workload)(parameters, lr=workload.lr)
        for batch in batches:
            loss(model, *batch).backward()
            optimizer.step()
            optimizer.zero_grad()
    return state


def accuracy(workload: Workload, model: nn.Module) -> float:
    _, (x, y), _, prepare = load(workload.data)
    model.eval()
    # A CPU is fastest with pictures in batches that stay in its cache.
    size = 32 if x.is_cpu and x.ndim == 4 else 500
    with torch.inference_mode():
        guesses = torch.cat([model(prepare(batch)).argmax(1) for batch in x.split(size)])
    return float((guesses == y.flatten()).float().mean())
