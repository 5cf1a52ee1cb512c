"""A parser for each kind of file that can be read."""
