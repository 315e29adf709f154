"""Structures in the normal form, a folder for each: its match, its engines, its heuristics and its checkers."""
