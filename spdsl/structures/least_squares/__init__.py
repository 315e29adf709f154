"""Best subset: a sum of squares, with a budget or a penalty on the number of columns."""
