"""For the scripts that run under torchrun."""

import os
import sys

import torch.distributed as dist


def leave_group():
    """Ends this rank without Python's shutdown.

    A mesh or a DDP wrapper keeps gloo's threads alive. One that frees a tensor while Python shuts
    down cannot take the GIL, and aborts the process.
    """
    dist.barrier()
    dist.destroy_process_group()
    sys.stdout.flush()
    os._exit(0)
