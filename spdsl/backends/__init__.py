"""The conic form to and from numerical solvers."""
