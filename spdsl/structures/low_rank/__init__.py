"""One matrix, with a cost on its entries one by one, and on its singular values."""
