"""Runs Baidu's pretrained Chinese tagger in torch, without Paddle, and then fine-tunes it.

The model is LAC 2.1.2 (https://github.com/baidu/lac, Apache 2.0): an embedding, two bidirectional
GRU layers and a CRF. `make demo-tagger` fetches it.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import torch_paddle_ops as ops

WIDTH = 128
SENTENCE = "我们明天下午在北京大学图书馆讨论人工智能的发展。"
# To fine-tune on: a name that the model does not know, as words and their tags.
LESSONS = [
    "我/r 喜欢/v 飞桨算子/nz",
    "飞桨算子/nz 很/d 快/a",
    "他们/r 用/p 飞桨算子/nz 训练/v 模型/n",
]


def read_weight(path: Path, columns: int) -> Tensor:
    """A fluid tensor file: 16 bytes, the length of a description, that, and float32 values."""
    start = 20 + int(np.fromfile(path, "<i4", 1, offset=16)[0])
    return torch.from_numpy(np.fromfile(path, "<f4", offset=start)).view(-1, columns)


def read_pairs(path: Path) -> list[tuple[str, str]]:
    lines = path.read_text(encoding="utf-8").split("\n")
    return [(first, second) for first, tab, second in (s.partition("\t") for s in lines) if tab]


class FluidGru(nn.Module):
    """fluid resets the state before its product, and nn.GRU after, so that layer cannot serve."""

    def __init__(self, folder: Path, number: int) -> None:
        super().__init__()
        fc, gru = folder / f"fc_{number}", folder / f"gru_{number}"
        self.weight = nn.Parameter(read_weight(fc.with_suffix(".w_0"), 3 * WIDTH))
        biases = [read_weight(path.with_suffix(".b_0"), 3 * WIDTH) for path in (fc, gru)]
        self.bias = nn.Parameter(biases[0] + biases[1])
        # Two matrices, one after the other: they are not the columns of one.
        gates, state = read_weight(gru.with_suffix(".w_0"), WIDTH).split(2 * WIDTH)
        self.gates, self.state = nn.Parameter(gates.view(WIDTH, -1)), nn.Parameter(state)
        self.backward = number % 2 == 1

    def forward(self, x: Tensor, inside: Tensor) -> Tensor:
        steps, h = (x @ self.weight + self.bias).unbind(1), x.new_zeros(len(x), WIDTH)
        states = [h] * len(steps)
        for t in sorted(range(len(steps)), reverse=self.backward):
            to_gates, to_state = steps[t].split(2 * WIDTH, 1)
            update, reset = (to_gates + h @ self.gates).sigmoid().chunk(2, 1)
            new = (to_state + (reset * h) @ self.state).tanh()
            h = states[t] = torch.lerp(h, new, update) * inside[:, t, None]
        return torch.stack(states, 1)


class Tagger(nn.Module):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.ids = {word: int(i) for i, word in read_pairs(folder / "conf/word.dic")}
        self.spellings = dict(read_pairs(folder / "conf/q2b.dic"))
        self.tags = {int(i): tag for i, tag in read_pairs(folder / "conf/tag.dic")}
        weights, count = folder / "model", len(self.tags)
        self.embedding = nn.Embedding.from_pretrained(read_weight(weights / "word_emb", WIDTH))
        self.grus = nn.ModuleList(FluidGru(weights, number) for number in range(4))
        self.head, self.crf = nn.Linear(2 * WIDTH, count), ops.nn.LinearChainCrf(count)
        weight, bias, crf = (
            read_weight(weights / n, count) for n in ("fc_4.w_0", "fc_4.b_0", "crfw")
        )
        ops.set_state_dict(self.head, {"weight": weight, "bias": bias[0]})
        ops.set_state_dict(self.crf, {"start": crf[0], "stop": crf[1], "transitions": crf[2:]})

    def encode(self, text: str) -> Tensor:
        return torch.tensor([self.ids.get(self.spellings.get(c, c), self.ids["OOV"]) for c in text])

    def forward(self, texts: list[str]) -> tuple[Tensor, Tensor]:
        """The potentials of each character, and the lengths."""
        lengths = torch.tensor([len(text) for text in texts])
        x = self.embedding(nn.utils.rnn.pad_sequence([self.encode(t) for t in texts], True))
        inside = torch.arange(x.shape[1]) < lengths[:, None]
        for first in (0, 2):
            x = torch.cat([self.grus[number](x, inside) for number in (first, first + 1)], -1)
        return self.head(x), lengths

    @torch.inference_mode()
    def tagged(self, text: str) -> str:
        """As `word/tag 98%`. A word's confidence is the probability of its least certain tag."""
        potentials, lengths = self([text])
        path = self.crf.decode(potentials, lengths)[1][0]
        probabilities = self.crf.marginals(potentials, lengths)[0, range(len(text)), path]
        tags = [self.tags[tag].partition("-") for tag in path.tolist()]
        starts = [i for i, (_, _, place) in enumerate(tags) if place != "I" or i == 0]
        return "  ".join(
            f"{text[start:end]}/{tags[start][0]} {probabilities[start:end].min():.0%}"
            for start, end in itertools.pairwise([*starts, len(text)])
        )


def fine_tune(model: Tagger, lessons: list[str], steps: int) -> None:
    numbers = {tag: number for number, tag in model.tags.items()}
    texts, labels = [], []
    for lesson in lessons:
        words = [item.split("/") for item in lesson.split()]
        texts.append("".join(word for word, _ in words))
        tags = [f"{kind}-{'I' if i else 'B'}" for word, kind in words for i in range(len(word))]
        labels.append(torch.tensor([numbers[tag] for tag in tags]))
    label = nn.utils.rnn.pad_sequence(labels, batch_first=True, padding_value=-100)
    optimizer = torch.optim.Adam(model.parameters(), 5e-4)
    print("Before:", model.tagged(texts[0]))
    for step in range(steps):
        optimizer.zero_grad()
        loss = model.crf(*model(texts), label)
        loss.backward()
        optimizer.step()
        print(f"step {step}: crf_loss {loss.item():.3f}")
    print("After: ", model.tagged(texts[0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the lac_model folder of the lac package")
    parser.add_argument("text", nargs="?", default=SENTENCE)
    args = parser.parse_args()
    if not args.text:
        parser.error("the text is empty")
    model = Tagger(args.folder)
    print(model.tagged(args.text), end="\n\n")
    fine_tune(model, LESSONS, 6)


if __name__ == "__main__":
    main()
