"""Independent forms of what the package computes, and its recorded outputs."""
