"""Where a search finds the lexemes and vectors of the rows that the caller may read."""
