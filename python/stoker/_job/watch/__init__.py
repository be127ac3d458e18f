"""The part of `stoker run` that lives in a rank: it tells the supervisor what torch is asked to do.

No failure here may reach the script. After a failure that could leave the record incomplete, the
rank is marked blind: the supervisor then knows nothing of its operations, and proves nothing by it.
"""


def start() -> None:
    """`stoker run` calls this in each process, once torch is imported."""
    import torch

    from stoker._job.watch.agent import agent

    if not agent.supervisor.is_open():
        return
    from stoker._job.watch import workers

    workers.install()
    if torch.distributed.is_available():
        from stoker._job.watch import membership

        membership.install()
