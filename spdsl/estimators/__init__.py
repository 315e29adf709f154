"""scikit-learn estimators: thin wrappers on the same models that the command line solves."""

from spdsl.estimators.classification import QuadraticClassifier
from spdsl.estimators.decomposition import SNV, SparsePCA
from spdsl.estimators.regression import BestSubsetRegressor

__all__ = ["SNV", "BestSubsetRegressor", "QuadraticClassifier", "SparsePCA"]
