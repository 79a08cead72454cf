"""What more data would buy, extrapolated from a learning curve.

The error at n examples is modelled as `floor + scale * n ** -exponent` (Hestness et al. 2017). A few noisy points
cannot fix three numbers, so every curve on a grid is weighed by how well it fits. The forecast is their distribution.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from regcli.seeds import stream

EXPONENTS = np.geomspace(0.1, 1.5, 25)
USUAL_EXPONENT, EXPONENT_SPREAD = 0.45, 0.4  # a log-normal prior
REDUCIBLE_SHARES = np.linspace(0.0, 1.0, 101)  # the part of today's error that unlimited data would remove
# Real curves leave the power law, and more so the further they are from the present size. Both are shares of the error.
MISFIT, MISFIT_PER_HALVING = 0.01, 0.035
# How far the future departs from a curve that fits. The first is the deviation of the gain's logarithm, since a curve
# that starts near chance can grow steeper, and a gain can then double. The second is a share of the error.
SURPRISE_OF_GAIN, SURPRISE_OF_ERROR = 0.4, 0.025
DRAWS = 4000


@dataclass(frozen=True)
class CurvePoint:
    """The held-out error after training on a subset. `noise` is the standard error of its step from the full set."""

    examples: int
    error: float
    noise: float


@dataclass(frozen=True)
class Gain:
    """A fall of the error, with its 95% interval."""

    mean: float
    low: float
    high: float


def forecast_gains(curve: Sequence[CurvePoint], present: int, multiples: Sequence[int]) -> list[Gain]:
    """Return the fall of the error from `present` examples to each multiple of them.

    `present` is usually the size of the curve's largest point. It is larger if only a subset could be trained.
    """
    largest = max(curve, key=lambda point: point.examples)
    smaller = [point for point in curve if point is not largest]
    exponents, shares = (grid.ravel() for grid in np.meshgrid(EXPONENTS, REDUCIBLE_SHARES))
    # An error of zero still leaves doubt about the size of one held-out example's share, which the noise holds.
    level = max(largest.error, min(point.noise for point in smaller), 1e-12)

    def rise(examples: float) -> np.ndarray:
        """Return how far each curve lies above the largest point's error."""
        return level * shares * ((examples / largest.examples) ** -exponents - 1)

    residuals = np.stack([rise(point.examples) - (point.error - largest.error) for point in smaller], 1)
    distances = np.einsum("ij,jk,ik->i", residuals, np.linalg.inv(_covariance(smaller, largest, level)), residuals)
    prior = np.exp(-0.5 * (np.log(exponents / USUAL_EXPONENT) / EXPONENT_SPREAD) ** 2)
    weights = prior * (1 + distances / 6) ** -(3 + len(smaller) / 2)  # Student's t, so that one odd point cannot rule

    random = stream(0, "forecast")
    chosen = random.choice(len(weights), DRAWS, p=weights / weights.sum())
    steepening, surprise = random.standard_normal((2, DRAWS))
    gains = []
    for multiple in multiples:
        expected = (rise(present) - rise(present * multiple))[chosen]
        doublings = np.log2(present * multiple / largest.examples)
        # The gain that a user will measure has the noise of a measurement too.
        spread = np.hypot(SURPRISE_OF_ERROR * level * np.sqrt(doublings), min(point.noise for point in smaller))
        low, high = np.quantile(expected * np.exp(SURPRISE_OF_GAIN * steepening) + spread * surprise, [0.025, 0.975])
        gains.append(Gain(float(np.median(expected)), float(low), float(min(high, level))))
    return gains


def _covariance(smaller: Sequence[CurvePoint], largest: CurvePoint, level: float) -> np.ndarray:
    """Return the covariance of the steps. They share the noise of the largest point, from which all are measured."""
    noises = np.array([point.noise for point in smaller])
    errors = np.array([max(point.error, level) for point in smaller])
    halvings = np.log2(largest.examples / np.array([point.examples for point in smaller]))
    misfit = errors * (MISFIT + MISFIT_PER_HALVING * halvings)
    shared = noises.min() ** 2 / 2
    return np.diag(noises**2 - shared + misfit**2) + shared + (MISFIT * level) ** 2
