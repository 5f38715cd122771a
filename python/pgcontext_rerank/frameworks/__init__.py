"""Retrievers for LangChain and LlamaIndex. Each needs the package's extra of that name."""
