"""Components, classifiers and regression on samples, built on the same models and free of scikit-learn."""
