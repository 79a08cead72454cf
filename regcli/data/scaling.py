"""Scaling numeric features, so that neither an outlier nor a heavy tail flattens the other values of a feature."""

from dataclasses import dataclass

import numpy as np

from regcli.store.preprocessing import Preprocessing, Tails

HEAVY = 10  # a tail is heavy if it reaches this many times as far from the median as the other tail does
FEWEST_FOR_TAILS = 20  # values, apart from a sparse feature's usual one


@dataclass(frozen=True)
class Bulk:
    """The sorted values of a feature, without the usual value of a sparse one."""

    values: np.ndarray
    usual: float | None  # a value that over half of the examples have, or a smallest one that a quarter have

    @classmethod
    def of(cls, values: np.ndarray) -> "Bulk":
        ordered = np.sort(values).astype(np.float64, copy=False)
        for usual, share in ((ordered[len(ordered) // 2], 1 / 2), (ordered[0], 1 / 4)):
            others = ordered[ordered != usual]
            if 0 < len(others) < (1 - share) * len(ordered):
                return cls(others, float(usual))
        return cls(ordered, None)

    def quantile(self, share: float) -> float:
        return float(self.values[round(share * (len(self.values) - 1))])

    def span(self, trim: float) -> tuple[float, float]:
        """Return the range that is left when this share, and at least one value, is cut from each end."""
        cut = max(1, int(trim * len(self.values))) if len(self.values) >= 5 else 0
        low, high = float(self.values[cut]), float(self.values[-1 - cut])
        return (low, high) if self.usual is None else (min(low, self.usual), max(high, self.usual))

    def logarithmic_tails(self) -> Tails | None:
        """Return a logarithmic scale that starts at the short end, if the values span orders of magnitude."""
        if len(self.values) < FEWEST_FOR_TAILS:
            return None
        low, median, high = self.quantile(0.05), self.quantile(0.5), self.quantile(0.95)
        start, end = self.span(0.002)
        if high - median > HEAVY * (median - start) > 0:
            return Tails(start, start, self.quantile(0.2) - start or median - start)
        if median - low > HEAVY * (end - median) > 0:
            return Tails(end, end, end - self.quantile(0.8) or end - median)
        middle = self.quantile(0.75) - self.quantile(0.25)
        if min(high - median, median - low) > HEAVY * middle > 0:
            return Tails(median, median, middle / 4)
        return None


class FeatureScaler:
    """Collects the scaling of one feature after another."""

    def __init__(self) -> None:
        self.mean: list[float] = []
        self.std: list[float] = []
        self.tails: dict[int, Tails] = {}
        self.ranges: dict[int, tuple[float, float]] = {}

    def add_unscaled(self, count: int, divisor: float = 1.0) -> None:
        """Add features that need no fitting, such as flags."""
        self.mean += [0.0] * count
        self.std += [divisor] * count

    def add_number(self, values: np.ndarray) -> None:
        """Add a feature by its training values. One with no far values is plainly standardized."""
        bulk, place = Bulk.of(values), len(self.mean)
        low, high = bulk.span(0.05)
        self.ranges[place] = (float(values.min()), float(values.max()))
        values, width = values.astype(np.float64), high - low
        if width:
            tails = self.tails[place] = bulk.logarithmic_tails() or Tails(low - width, high + width, width / 4)
            values, width = compress(values, tails), float(np.ptp(compress(np.array([low, high]), tails)))
        self.mean.append(float(values.mean()))
        # The deviation of a sparse feature is tiny, and would make its few other values huge.
        self.std.append(max(float(spread(values)), width / 5))

    def to_preprocessing(self) -> Preprocessing:
        return Preprocessing(
            shape=(len(self.mean),), mean=self.mean, std=self.std, tails=self.tails, ranges=self.ranges
        )


def fit_rows(x: np.ndarray) -> Preprocessing:
    """Return the scaling of an (examples, features) array."""
    scaler = FeatureScaler()
    for values in x.T:
        scaler.add_number(values)
    return scaler.to_preprocessing()


def compress(values: np.ndarray, tails: Tails) -> np.ndarray:
    inside = np.minimum(np.maximum(values, tails.low), tails.high)
    beyond = values - inside
    return inside + np.sign(beyond) * tails.width * np.log1p(np.abs(beyond) / tails.width) if beyond.any() else inside


def scale_feature(values: np.ndarray, place: int, preprocessing: Preprocessing) -> np.ndarray:
    """Return the network's inputs for the values of the feature with this number."""
    if tails := preprocessing.tails.get(place):
        values = compress(values.astype(np.float64), tails)
    return (values - np.float64(preprocessing.mean[place])) / preprocessing.std[place]


def unscale_feature(inputs: np.ndarray, place: int, preprocessing: Preprocessing) -> np.ndarray:
    """Return the values that `scale_feature` turns into these inputs."""
    values = inputs.astype(np.float64) * preprocessing.std[place] + preprocessing.mean[place]
    if not (tails := preprocessing.tails.get(place)):
        return values
    inside = values.clip(tails.low, tails.high)
    return inside + np.sign(values - inside) * tails.width * np.expm1(np.abs(values - inside) / tails.width)


def scale_rows(x: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    scaled = np.empty(x.shape, np.float32)
    for place, values in enumerate(x.T):
        scaled[:, place] = scale_feature(values, place, preprocessing)
    return scaled


def spread(values: np.ndarray) -> np.ndarray:
    """Return the standard deviation along the first axis, and 1 for a constant, whose deviation is rounding error."""
    return np.where(values.max(0) > values.min(0), values.std(0, dtype=np.float64), 1.0)
