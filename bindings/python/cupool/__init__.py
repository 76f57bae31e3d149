"""Stream-ordered GPU memory that is safe to release from anywhere.

cupool.raw is the C ABI, through ctypes.
"""
