"""Runs one FedAvg workload on one peer, and prints a line of JSON.

`seconds` holds the time of each round after the first. A peer evaluates once, after the last.
"""

import argparse
import json
import multiprocessing
import os
import random
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from networks import build
from torch import nn
from training import Weights, accuracy, assign, loss, optimizer_maker, shard, train, tune
from workload import Workload, read_workload

Tick = Callable[[], None]
# NumPy's, which the `loop` peer does without.
Arrays = dict[str, Any]


def add_up(models: Iterable[Weights]) -> Weights:
    total: Weights = {}
    for model in models:
        if total:
            torch._foreach_add_(list(total.values()), list(model.values()))
        else:
            total = {name: tensor.clone() for name, tensor in model.items()}
    return total


def train_all(workload: Workload, weights: Weights, clients: list[int]) -> Weights:
    return add_up(train(workload, weights, client) for client in clients)


def fedavg(
    workload: Workload,
    model: nn.Module,
    tick: Tick,
    summed: Callable[[Weights, list[int]], Weights],
) -> None:
    weights = model.state_dict()
    for _ in range(workload.rounds):
        weights = summed(weights, random.sample(range(workload.clients), workload.per_round))
        torch._foreach_div_(list(weights.values()), workload.per_round)
        tick()
    assign(model.state_dict(), weights)


def run_loop(workload: Workload, cores: int, model: nn.Module, tick: Tick) -> None:
    torch.set_num_threads(cores)
    fedavg(workload, model, tick, partial(train_all, workload))


# Arrays cross a pipe much faster than tensors do.
def to_arrays(weights: Weights) -> Arrays:
    return {name: tensor.cpu().numpy() for name, tensor in weights.items()}


def to_tensors(arrays: Arrays) -> Weights:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def train_on_arrays(workload: Workload, arrays: Arrays, clients: list[int]) -> Arrays:
    return to_arrays(train_all(workload, to_tensors(arrays), clients))


def run_pool(workload: Workload, cores: int, model: nn.Module, tick: Tick) -> None:
    processes = min(cores, workload.per_round)

    def summed(weights: Weights, cohort: list[int]) -> Weights:
        # A process gets the model once in a round, and returns the sum over its clients.
        shares = [cohort[first::processes] for first in range(processes)]
        sums = pool.map(partial(train_on_arrays, workload, to_arrays(weights)), shares, 1)
        return add_up(map(to_tensors, sums))

    with multiprocessing.get_context("spawn").Pool(processes, tune, [cores // processes]) as pool:
        fedavg(workload, model, tick, summed)


def run_pfl(workload: Workload, cores: int, model: nn.Module, tick: Tick) -> None:
    os.environ["PFL_PYTORCH_DEVICE"] = workload.data.device
    import numpy as np
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.base import TrainingProcessCallback
    from pfl.data import FederatedDataset, get_user_sampler
    from pfl.data.dataset import Dataset
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.metrics import Metrics
    from pfl.model.pytorch import PyTorchModel

    class Ticker(TrainingProcessCallback):
        def after_central_iteration(self, *_: Any, **__: Any) -> tuple[bool, Metrics]:
            tick()
            return False, Metrics()

    torch.set_num_threads(cores)
    np.random.seed(0)
    model.loss = lambda x, y, eval=False: loss(model, x, y)
    model.metrics = lambda x, y, eval=False: {}
    users = FederatedDataset(
        lambda client: Dataset(shard(workload, client)),
        get_user_sampler("random", list(range(workload.clients))),
    )
    FederatedAveraging().run(
        NNAlgorithmParams(
            central_num_iterations=workload.rounds,
            evaluation_frequency=workload.rounds + 1,
            train_cohort_size=workload.per_round,
            val_cohort_size=0,
        ),
        SimulatedBackend(users, None),
        PyTorchModel(model, optimizer_maker(workload), torch.optim.SGD(model.parameters(), 1.0)),
        NNTrainHyperParams(
            local_num_epochs=1, local_learning_rate=workload.lr, local_batch_size=workload.batch
        ),
        NNEvalHyperParams(None),
        callbacks=[Ticker()],
        send_metrics_to_platform=False,
    )


def run_pfl_multi(workload: Workload, cores: int, model: nn.Module, tick: Tick) -> None:
    """pfl's distributed simulation. The first process starts the others, as copies of itself."""
    processes = min(cores, workload.per_round)
    others = []
    if "PFL_WORKER_RANK" not in os.environ:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        os.environ.update(
            PFL_WORKER_RANK="0",
            PFL_WORKER_ADDRESSES=",".join([address] * processes),
            GLOO_SOCKET_IFNAME="lo" if sys.platform == "linux" else "lo0",
        )
        for rank in range(1, processes):
            variables = {**os.environ, "PFL_WORKER_RANK": str(rank)}
            command = [sys.executable, *sys.argv]
            others.append(subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL))
    run_pfl(workload, cores // processes, model, tick)
    if os.environ["PFL_WORKER_RANK"] != "0":
        raise SystemExit
    for process in others:
        process.wait()


def run_flower(workload: Workload, cores: int, model: nn.Module, tick: Tick) -> None:
    os.environ.update(
        FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1", RAY_USAGE_STATS_ENABLED="0"
    )
    from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
    from flwr.clientapp import ClientApp
    from flwr.serverapp import Grid, ServerApp
    from flwr.serverapp.strategy import FedAvg
    from flwr.simulation import run_simulation

    client_app, server_app = ClientApp(), ServerApp()

    @client_app.train()
    def fit(message: Message, context: Context) -> Message:
        tune(1)
        weights = message.content["arrays"].to_torch_state_dict()
        update = train(workload, weights, context.node_config["partition-id"])
        reply = {"arrays": ArrayRecord(update), "metrics": MetricRecord({"num-examples": 1})}
        return Message(RecordDict(reply), reply_to=message)

    @server_app.main()
    def serve(grid: Grid, context: Context) -> None:
        strategy = FedAvg(
            fraction_train=workload.per_round / workload.clients,
            fraction_evaluate=0.0,
            min_train_nodes=workload.per_round,
            min_available_nodes=workload.clients,
        )
        result = strategy.start(
            grid,
            ArrayRecord(model.state_dict()),
            workload.rounds,
            evaluate_fn=lambda number, _: tick() if number else None,
        )
        assign(model.state_dict(), result.arrays.to_torch_state_dict())

    # The actors share one GPU.
    resources = {"num_cpus": 1, "num_gpus": 0.0 if workload.data.device == "cpu" else 1 / cores}
    ray = {"num_cpus": cores, "_node_ip_address": "127.0.0.1"}
    backend = {"client_resources": resources, "init_args": ray}
    run_simulation(server_app, client_app, workload.clients, backend_config=backend)


PEERS = {
    "loop": run_loop,
    "pool": run_pool,
    "pfl": run_pfl,
    "pfl-multi": run_pfl_multi,
    "flower": run_flower,
}


def choose_device(name: str) -> str:
    """Hides every GPU but the one named, since pfl and Ray take whichever they see."""
    if name == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        return "cpu"
    index = int(name.partition(":")[2] or 0)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    chosen = [str(index)] if visible is None else visible.split(",")[index : index + 1]
    os.environ["CUDA_VISIBLE_DEVICES"] = "".join(chosen)
    if not torch.cuda.is_available():
        raise SystemExit(f"PyTorch {torch.__version__} finds no GPU for {name}")
    return "cuda"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("config", type=Path, help="a file of configs/peers")
    parser.add_argument("--data", type=Path, required=True, help="holds a folder for each data set")
    parser.add_argument("--cores", type=int, required=True)
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--evaluations", action="store_true", help="time those in place of rounds")
    args = parser.parse_args()
    workload = read_workload(args.config, args.set, args.data, choose_device(args.device))

    tune(1)
    torch.manual_seed(0)
    random.seed(0)
    model = build(workload)
    ticks: list[float] = []

    def tick() -> None:
        if workload.data.device == "cuda":
            torch.cuda.synchronize()
        ticks.append(time.perf_counter())

    PEERS[args.peer](workload, args.cores, model, tick)
    if len(ticks) != workload.rounds:
        raise SystemExit(f"{args.peer} ran {len(ticks)} of {workload.rounds} rounds")
    torch.set_num_threads(args.cores)
    if args.evaluations:
        ticks.clear()
        for _ in range(workload.rounds):
            accuracy(workload, model)
            tick()
    result = {
        "seconds": [end - start for start, end in pairwise(ticks)],
        "accuracy": accuracy(workload, model),
        "parameters": sum(it.numel() for it in model.parameters()),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
