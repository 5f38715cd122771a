"""What a retriever or a search is: its settings, its definition, and whether it can run."""
