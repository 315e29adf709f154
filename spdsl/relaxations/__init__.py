"""Recipes: each matches the normal form or declines with a reason."""
