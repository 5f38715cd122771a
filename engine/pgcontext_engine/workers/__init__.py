"""Talking to workers, which are not trusted."""
