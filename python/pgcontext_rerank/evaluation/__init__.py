"""`pgcontext-rerank eval`: does reranking help this retriever, and at what cost?"""
