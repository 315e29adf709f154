"""scikit-learn estimators: thin wrappers on the same models that the command line solves."""

from spdsl.estimators.best_subset import BestSubsetClassifier, BestSubsetRegressor, BestSubsetRegressorCV
from spdsl.estimators.classification import QuadraticClassifier
from spdsl.estimators.decomposition import SparsePCA
from spdsl.estimators.imputation import LowRankImputer
from spdsl.estimators.preprocessing import MSC, SNV, SavitzkyGolay

__all__ = [
    "MSC",
    "SNV",
    "BestSubsetClassifier",
    "BestSubsetRegressor",
    "BestSubsetRegressorCV",
    "LowRankImputer",
    "QuadraticClassifier",
    "SavitzkyGolay",
    "SparsePCA",
]
