"""This process's place among those that torchrun has started."""

import datetime
import os
from typing import NamedTuple

import torch
import torch.distributed as dist

_LONGEST_WAIT = datetime.timedelta(days=20)  # whose milliseconds still fit in 32 bits


class Rank(NamedTuple):
    number: int
    total: int

    @staticmethod
    def of_this_process() -> "Rank":
        return Rank(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))

    def wait_for_the_others(self) -> None:
        """torchrun stops every rank as soon as one exits with an error."""
        if self.total > 1 and dist.is_torchelastic_launched():
            store, _, _ = next(dist.rendezvous("env://", timeout=_LONGEST_WAIT))
            attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT")
            keys = [f"torch_paddle_ops/{attempt}/{each} is done" for each in range(self.total)]
            store.set(keys[self.number], "")
            store.wait(keys, _LONGEST_WAIT)


def device_of_this_rank(given: str | None) -> str | None:
    local_rank = os.environ.get("LOCAL_RANK")
    wants_gpu = given == "cuda" or (given is None and torch.cuda.is_available())
    return f"cuda:{local_rank}" if local_rank is not None and wants_gpu else given
