"""The ways to find rows: by keywords, by vectors, and by SQL. Each kind runs and checks itself."""
