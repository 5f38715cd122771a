"""Retrievers: their definitions, their branches, and running them."""
