"""The functions that change what is registered."""
