"""Users' own Python code: importing it in isolation, finding its source files, and hashing it."""
