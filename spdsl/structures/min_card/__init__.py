"""The sparsest solution of equations in a ball."""
