"""The C++ allocator for PyTorch, and the code that builds it."""
