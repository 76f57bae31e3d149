"""The commands of python -m cupool."""
