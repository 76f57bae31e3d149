"""The ctypes machinery under the public classes: handles, callbacks and the helper library."""
