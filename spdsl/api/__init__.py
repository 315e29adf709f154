"""The public Model, Relaxed and Result."""
