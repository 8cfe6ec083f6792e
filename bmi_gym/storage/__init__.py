"""Output directories, provenance and decoder files."""
