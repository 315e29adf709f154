"""What every stage shares: errors, limits, the clock and files."""
