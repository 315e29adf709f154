"""Saved results: their format, its migrations, and rechecking them with no solver and no search."""
