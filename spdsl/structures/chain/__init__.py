"""Change points: least squares on series whose jumps are counted."""
