"""Reranking: reading rows' text, having a worker score it, and rechecking the rows."""
