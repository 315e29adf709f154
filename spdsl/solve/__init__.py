"""Points, searches and the strategy that joins them to relaxations."""
