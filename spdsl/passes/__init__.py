"""Exact rewrites from a bound model to the normal form."""
