CREATE INDEX {{ concurrently }}{{ prefix }}hnsw_{{ size }} ON {{ p }}vectors
    USING hnsw ((vector::{{ vector_type }}({{ size }})) {{ vector_type }}_cosine_ops) WHERE {{ pgvector }}.vector_dims(vector) = {{ size }};
