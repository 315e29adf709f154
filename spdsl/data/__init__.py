"""Files and arrays to labelled arrays; preprocessing."""
