"""The features that a classifier may work on: the standardised variables, or the scores of some components."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spdsl.analysis.components import unproven_loadings
from spdsl.analysis.preparation import Features, Preparation, moments
from spdsl.analysis.principal import principal
from spdsl.analysis.scores import uncorrelated_weights
from spdsl.analysis.steps import Steps, learnt, treated
from spdsl.base.arrays import Array, with_fixed_sign
from spdsl.base.clock import Deadline
from spdsl.data import preprocess
from spdsl.data.samples import Samples

VARIABLES = 0  # in place of a number of components
# Of the scores' variance. It keeps a direction that all but separates the classes from being stretched without limit.
LEAST_WITHIN_VARIANCE = 0.01
LEAST_VARIANCE = 1e-12  # of the largest; a component with less is rounding


@dataclass(eq=False)
class FeatureSpace:
    """The components are found once, for the largest count; a smaller count takes the first of them."""

    samples: Samples
    steps: Steps
    most_components: int
    nonzeros: int | None
    deadline: Deadline

    @cached_property
    def _standardised(self) -> tuple[Features, Array]:
        treatments = learnt(self.steps.treatments, self.samples)
        values = treated(self.samples.gathered()[0], treatments)
        mean = values.mean(axis=0)
        scale = preprocess.usable_scale(preprocess.center(values).std(axis=0, ddof=1), mean)
        return Features(Preparation(treatments, mean, scale)), (values - mean) / scale

    @cached_property
    def _scored(self) -> tuple[Features, Array]:
        preparation, covariance, _ = moments(self.samples, Steps(self.steps.treatments, scale=self.steps.scale))
        if self.nonzeros is None or self.nonzeros >= covariance.size:
            loadings = principal(covariance, self.most_components)[1]
        else:
            loadings = unproven_loadings(covariance, self.most_components, self.nonzeros, self.deadline)
        weights, variances = uncorrelated_weights(covariance, loadings)
        kept = variances > LEAST_VARIANCE * variances.max()
        weights = weights[kept] / np.sqrt(variances[kept, None]) if kept.any() else loadings[:1]
        features = Features(preparation, weights)
        return features, features(self.samples.gathered()[0])

    def values(self, count: int) -> Array:
        """Of the samples that it was made from. Scores are uncorrelated, with unit variance."""
        return self._standardised[1] if count == VARIABLES else self._scored[1][:, :count]

    def fitted(self, count: int, codes: Array) -> tuple[Features, Array]:
        """The map from any sample to its features, and these samples' features."""
        if count == VARIABLES:
            return self._standardised
        scored, scores = self._scored[0], self.values(count)
        assert scored.weights is not None
        weights = np.array([with_fixed_sign(row) for row in sphering(scores, codes).T @ scored.weights[:count]])
        features = Features(scored.preparation, weights)
        return features, features(self.samples.gathered()[0])


def sphering(scores: Array, codes: Array) -> Array:
    """The map after which scores vary equally in all directions within their classes, as in discriminant analysis."""
    members = codes[:, None] == np.unique(codes)
    residuals = scores - members @ (members.T @ scores / members.sum(axis=0)[:, None])
    variances, directions = np.linalg.eigh(residuals.T @ residuals / len(scores))
    return directions / np.sqrt(variances + LEAST_WITHIN_VARIANCE)


def in_row_space(features: Array) -> tuple[Array, Array | None]:
    """With more features than samples: their coordinates in the space that they span, and its basis as columns.

    Lengths are kept, and the best linear surface lies in that space, so it is the same problem with fewer unknowns.
    """
    if features.shape[1] <= len(features):
        return features, None
    basis, triangle = np.linalg.qr(features.T)
    return triangle.T, basis
