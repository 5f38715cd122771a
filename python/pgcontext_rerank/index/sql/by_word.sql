CREATE INDEX {{ concurrently }}{{ prefix }}by_word ON {{ p }}chunks
    USING gin (words{% if tenant %}, (ARRAY[key0::{{ tenant.input_name }}]){% endif %}) WITH (gin_pending_list_limit = 1024);
