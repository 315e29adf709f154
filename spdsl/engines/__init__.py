"""Structured solvers, heuristics and searches: arrays in, arrays out."""
