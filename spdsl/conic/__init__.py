"""The solver-neutral conic form, its bounds from dual points and its file formats."""
