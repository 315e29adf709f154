"""Points for any model."""
