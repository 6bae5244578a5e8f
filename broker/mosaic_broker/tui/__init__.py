"""`busctl watch`: the live view, a client of the operator's socket like any other."""
