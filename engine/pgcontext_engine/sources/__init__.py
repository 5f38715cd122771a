"""Reading the rows of a table or a view, as the caller."""
