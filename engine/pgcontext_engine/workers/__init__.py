"""The client for workers. Nothing that a worker sends is trusted."""
