"""A sum of convex scalar losses, under linear rows, boxes and indicators: regression, classifiers and portfolios."""
