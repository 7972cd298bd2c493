"""Device selection, multi-process coordination and compilation."""
