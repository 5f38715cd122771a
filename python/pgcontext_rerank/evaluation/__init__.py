"""`pgcontext-rerank eval`, which measures a retriever's ranking quality and latency."""
