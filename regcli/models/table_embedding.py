"""The first layer of the `tabular` network, which embeds each column of a table.

A number is passed on as it is, and through two learned embeddings (Gorishniy et al. 2022): one of cosine waves, and one
that is piecewise linear between the column's quantiles. Those let the network follow sharp effects, as trees do. A
category with many values gets a learned vector. Every resulting input has a learned scale (Holzmüller et al. 2024).
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from regcli.store.preprocessing import CODE_SCALE, Preprocessing

WAVES, WAVE_FREQUENCY, BINS = 16, 0.5, 24
NUMBER_SIZE, CATEGORY_SIZE = 2, 8  # outputs of each embedding of a number, and of a category's
MAX_EMBEDDED_NUMBERS = 200  # with more, embedding costs much and mostly adds parameters to overfit with
MAX_PLAIN_CATEGORIES = 8  # a column with up to this many stays one-hot
SCALE_GAIN = 3  # makes the scales learn this many times as fast as other parameters
QUANTILE_SAMPLE = 100_000


@dataclass(frozen=True)
class ColumnLayout:
    """Which of a network's inputs are of which kind."""

    plain: tuple[int, ...]  # passed on as they are
    numbers: tuple[int, ...]  # passed on, and embedded as well
    one_hot: tuple[tuple[int, int], ...]  # the (start, stop) of each one-hot column that is embedded
    codes: tuple[
        tuple[int, int], ...
    ]  # the (index, number of codes) of each input that holds a code for rare categories

    @classmethod
    def of(cls, preprocessing: Preprocessing) -> "ColumnLayout":
        inputs = range(preprocessing.shape[0])
        numbers, one_hot = [] if preprocessing.columns else list(inputs), []
        coded = preprocessing.coded_columns
        codes = [
            (index, len(column.rare_categories) + 1) for index, column in enumerate(coded, len(inputs) - len(coded))
        ]
        for column, start in preprocessing.locate_columns():
            if len(column.categories) > MAX_PLAIN_CATEGORIES:
                one_hot.append((start, start + len(column.categories)))
            elif column.kind != "category" and not column.yes_no:
                numbers.append(start)
        embedded = {index for index, _ in codes}.union(*(range(start, stop) for start, stop in one_hot))
        plain = tuple(index for index in inputs if index not in embedded)
        return cls(plain, tuple(numbers if len(numbers) <= MAX_EMBEDDED_NUMBERS else ()), tuple(one_hot), tuple(codes))

    @property
    def width(self) -> int:
        """The number of the embedding's outputs."""
        categories = len(self.one_hot) + len(self.codes)
        return len(self.plain) + 2 * NUMBER_SIZE * len(self.numbers) + CATEGORY_SIZE * categories


class TableEmbedding(nn.Module):
    """Maps (..., batch, inputs) to (..., batch, layout.width). Any leading dimensions must be the parameters' too."""

    plain_indices: Tensor
    number_indices: Tensor
    bin_slope: Tensor
    bin_shift: Tensor

    def __init__(self, layout: ColumnLayout) -> None:
        super().__init__()
        self.layout, numbers = layout, len(layout.numbers)
        self.register_buffer("plain_indices", torch.tensor(layout.plain, dtype=torch.int64), persistent=False)
        self.register_buffer("number_indices", torch.tensor(layout.numbers, dtype=torch.int64), persistent=False)
        # "embed" and "bias" in a name keep penalties and decay away from that parameter.
        self.embed_scale = nn.Parameter(torch.zeros(layout.width))
        if numbers:
            self.embed_frequency = nn.Parameter(torch.randn(numbers, WAVES) * WAVE_FREQUENCY)
            self.embed_phase = nn.Parameter(torch.empty(numbers, WAVES).uniform_(-math.pi, math.pi))
            self.wave_weight = nn.Parameter(torch.empty(numbers * NUMBER_SIZE, WAVES).uniform_(-1, 1) / WAVES**0.5)
            self.bin_weight = nn.Parameter(torch.randn(numbers * NUMBER_SIZE, BINS) / BINS**0.5)
            self.register_buffer("bin_slope", torch.zeros(numbers, BINS))
            self.register_buffer("bin_shift", torch.zeros(numbers, BINS))
        if layout.one_hot:
            rows = sum(stop - start for start, stop in layout.one_hot)
            self.category_weight = nn.Parameter(torch.randn(rows, CATEGORY_SIZE))
        if layout.codes:
            # These start at zero, because a rare category gets too few updates to forget a random start.
            self.code_weight = nn.Parameter(torch.zeros(sum(count for _, count in layout.codes), CATEGORY_SIZE))

    @torch.no_grad()
    def fit(self, x: np.ndarray, rows: np.ndarray) -> None:
        """Place the bins of each number at the quantiles of these training inputs."""
        if not self.layout.numbers:
            return
        sample = rows[:: math.ceil(len(rows) / QUANTILE_SAMPLE)]
        values = torch.from_numpy(np.sort(x[sample[:, None], np.array(self.layout.numbers)].T))
        edges = values[:, torch.linspace(0, values.shape[1] - 1, BINS + 1).round().long()]
        widths = edges.diff()
        self.bin_slope.copy_(torch.where(widths > 1e-6, 1 / widths, 0))  # an empty bin gives a constant 0
        self.bin_shift.copy_(-(edges[:, :-1] + widths / 2) * self.bin_slope)

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):  # bfloat16 cannot resolve the bins, or large codes
            parts = [x.index_select(-1, self.plain_indices), *self._embed_numbers(x), *self._embed_categories(x)]
            return torch.cat(parts, -1) * (1 + SCALE_GAIN * self.embed_scale).unsqueeze(-2)

    def _embed_numbers(self, x: Tensor) -> list[Tensor]:
        if not self.layout.numbers:
            return []
        values = x.mT.index_select(-2, self.number_indices).unsqueeze(-2)  # (..., numbers, 1, batch)
        waves = torch.addcmul(
            self.embed_phase[..., None], self.embed_frequency[..., None] * (2 * math.pi), values
        ).cos()
        ramps = torch.addcmul(self.bin_shift[..., None], self.bin_slope[..., None], values).clamp_(-0.5, 0.5)
        return [
            (weight.unflatten(-2, (-1, NUMBER_SIZE)) @ basis).flatten(-3, -2).mT
            for weight, basis in ((self.wave_weight, waves), (self.bin_weight, ramps))
        ]

    def _embed_categories(self, x: Tensor) -> list[Tensor]:
        vectors = []
        if one_hot := self.layout.one_hot:
            tables = self.category_weight.split([stop - start for start, stop in one_hot], -2)
            vectors += [x[..., start:stop] @ table for (start, stop), table in zip(one_hot, tables)]
        if codes := self.layout.codes:
            for (index, _), table in zip(codes, self.code_weight.split([count for _, count in codes], -2)):
                rows = (x[..., index : index + 1] * CODE_SCALE).long()
                vectors.append(table.gather(-2, rows.expand(*rows.shape[:-1], CATEGORY_SIZE)))
        return vectors
