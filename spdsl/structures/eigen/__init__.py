"""Sparse PCA: a quadratic form over a sphere or a ball, with a budget or a penalty on the count."""
