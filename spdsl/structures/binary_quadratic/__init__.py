"""Quadratics in two-valued unknowns under linear rows: max-cut, QUBO, the densest subgraph."""
