"""Prepare and finalize: reranking in which the caller carries the envelope to a worker."""
