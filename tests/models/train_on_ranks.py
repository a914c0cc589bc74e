"""Runs under torchrun: a loaded model's step under DDP equals one on the whole batch.

Usage: train_on_ranks.py EXPORT OUT
"""

import sys

import torch
import torch.distributed as dist
from torch.testing import assert_close

import torch_paddle_ops as ops
from support.ranks import leave_group

dist.init_process_group("gloo")
torch.manual_seed(0)
images = torch.randn(4, 3, 6, 5)
alone, shared = (ops.load_model(sys.argv[1]) for _ in range(2))
wrapped = torch.nn.parallel.DistributedDataParallel(shared)
for model, batch in [(alone, images), (wrapped, images.chunk(2)[dist.get_rank()])]:
    for _ in range(2):
        model(batch)[:, 0].mean().backward()
        torch.optim.SGD(model.parameters(), 0.5).step()
        model.zero_grad()
assert_close(shared.state_dict(), alone.state_dict())
if dist.get_rank() == 0:
    ops.save_model(wrapped, sys.argv[2])
leave_group()
