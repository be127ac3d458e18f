"""on_device.py DEVICE NAME: a small training job, on CUDA with NCCL or on the CPU with gloo."""

import os
import sys

device, name = sys.argv[1:3]
rank = int(os.environ.get("RANK", 0))
# NCCL refuses two ranks on one card, unless it takes them for two hosts.
os.environ.update(NCCL_HOSTID=f"host{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")

import numpy as np  # noqa: E402
import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

import stoker  # noqa: E402
from stoker import transforms as T  # noqa: E402


def model():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 12 * 12, 1)).to(device)


def train(net, is_over=lambda epoch: False):
    images = np.random.default_rng(0).integers(0, 256, (64, 16, 16, 3), np.uint8)
    dataset = stoker.ImageArray(images, range(64), T.Compose([T.RandomCrop(12), T.ToTensor()]))
    loader = stoker.DataLoader(
        dataset, 8, shuffle=True, seed=0, device=device, distributed=dist.is_initialized()
    )
    optimizer = torch.optim.SGD(net.parameters(), 0.001)
    for epoch in range(2):
        for rows, _ in loader:
            optimizer.zero_grad()
            loss = net(rows).square().mean() * (1.001 if "nudged" in sys.argv and epoch else 1)
            loss.backward()
            optimizer.step()
            loss.item()
        if is_over(epoch):
            break


def alone():
    train(model())


def captured():
    net, rows = model(), torch.ones(8, 3, 12, 12, device=device)
    optimizer = torch.optim.SGD(net.parameters(), 0.001)

    def step():
        optimizer.zero_grad(set_to_none=False)
        net(rows).square().mean().backward()
        optimizer.step()

    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    before = net[1].bias.item()
    graph.replay()
    assert net[1].bias.item() != before


def micro_batches():
    if "RANK" in os.environ:
        dist.init_process_group("nccl" if device == "cuda" else "gloo")
    stoker.deterministic(0)
    torch.set_num_threads(1)
    layers = torch.nn.Linear(5, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout()
    net = torch.nn.Sequential(*layers).to(device)
    size = 24 // int(os.environ.get("WORLD_SIZE", 1))
    loader = stoker.DataLoader(torch.randn(58, 5), size, seed=0, device=device, distributed=True)
    optimizer, cut = torch.optim.SGD(net.parameters(), 0.1), stoker.ddp.MicroBatches(net, 4)
    for batch, _ in loader.with_info():
        optimizer.zero_grad()
        for rows in cut(batch):
            net(rows).square().mean().backward()
        optimizer.step()
    if dist.is_initialized():
        dist.destroy_process_group()


def together():
    dist.init_process_group("nccl" if device == "cuda" else "gloo")
    net = torch.nn.parallel.DistributedDataParallel(model())
    train(net, lambda _: "stop" in sys.argv and rank == 1)
    if "ring" in sys.argv:
        values = torch.ones(1 << 24, device=device)
        dist.send(values, 1 - rank)
        dist.recv(values, 1 - rank)
        values.sum().item()
    dist.destroy_process_group()


globals()[name]()
