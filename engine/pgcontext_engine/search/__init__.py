"""Running a retriever: its branches, fusion, passages and reranking."""
