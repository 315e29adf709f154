"""Names, shapes and atoms; the original model's value at a point."""
