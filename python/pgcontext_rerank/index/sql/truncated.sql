CREATE INDEX {{ concurrently }}{{ prefix }}truncated ON {{ p }}chunks (key0) WHERE is_truncated;
