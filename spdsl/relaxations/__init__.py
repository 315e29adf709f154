"""The conic recipes: each matches the normal form or declines with a reason."""
