"""scikit-learn estimators: thin wrappers on the same models that the command line solves."""

from spdsl.estimators.classification import QuadraticClassifier
from spdsl.estimators.decomposition import SparsePCA
from spdsl.estimators.imputation import LowRankImputer
from spdsl.estimators.preprocessing import MSC, SNV, SavitzkyGolay
from spdsl.estimators.regression import BestSubsetRegressor

__all__ = ["MSC", "SNV", "BestSubsetRegressor", "LowRankImputer", "QuadraticClassifier", "SavitzkyGolay", "SparsePCA"]
