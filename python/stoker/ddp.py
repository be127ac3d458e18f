"""Data-parallel training that repeats: on any number of ranks, or under any buckets of DDP's."""

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import GradBucket

from stoker._job.micro_batches.loop import MicroBatches

__all__ = ["MicroBatches", "fixed_order_hook"]

MicroBatches.__module__ = __name__


def fixed_order_hook(
    group: dist.ProcessGroup | None, bucket: GradBucket
) -> torch.futures.Future[torch.Tensor]:
    """Averages gradients, adding the ranks' values in one order for every element.

        ddp_model.register_comm_hook(None, stoker.ddp.fixed_order_hook)

    The state is DDP's process group, or None for the default one. An all-reduce's order depends on
    an element's place in its bucket, which changes with bucket_cap_mb and after the first step.
    Here each rank gets one slice from all ranks, adds those in a fixed tree, and shares the mean.
    """
    gradients, ranks = bucket.buffer(), dist.get_world_size(group)
    if gradients.is_sparse:
        raise ValueError("fixed_order_hook takes no sparse gradients. Use Embedding(sparse=False).")
    count = gradients.numel()
    whole: torch.Tensor = gradients
    if count % ranks:
        whole = torch.cat([gradients, gradients.new_zeros(-count % ranks)])
    received = torch.empty_like(whole)
    # Not from a callback: ranks could then start their buckets' collectives in different orders.
    dist.all_to_all_single(received, whole, group=group)

    slices = received.view(ranks, -1).to(torch.promote_types(whole.dtype, torch.float32))
    while (left := len(slices)) > 1:
        kept = (left + 1) // 2
        slices[: left - kept] += slices[kept:]
        slices = slices[:kept]
    mean = slices[0].div_(ranks).to(whole.dtype)

    shared = dist.all_gather(list(whole.view(ranks, -1)), mean, group=group, async_op=True)

    def finish(done: torch.futures.Future[list[torch.Tensor]]) -> torch.Tensor:
        done.value()  # raises if the collective failed
        return whole[:count]

    return shared.get_future().then(finish)
