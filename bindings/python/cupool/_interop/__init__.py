"""How other libraries describe arrays and streams. Nothing here knows the public classes."""
