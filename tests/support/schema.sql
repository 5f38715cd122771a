CREATE EXTENSION pgcontext_rerank CASCADE;
GRANT CREATE ON SCHEMA public TO owner;
SET ROLE owner;

CREATE TABLE docs (
    id      bigint PRIMARY KEY,
    tenant  text NOT NULL DEFAULT 'north',
    title   varchar(100),
    body    text,
    version bigint DEFAULT 1,
    lang    text DEFAULT 'en',
    attrs   jsonb
);
ALTER TABLE docs ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_tenant ON docs USING (tenant = current_user);
GRANT SELECT ON docs TO readers;

INSERT INTO docs (id, tenant, title, body, lang, attrs) VALUES
    (1, 'north', 'Shipping', 'Parcels ship within two days', 'en', '{"shop": {"tier": "gold"}}'),
    (2, 'north', 'Refunds', 'Refunds take five days', 'en', '{"shop": {"tier": "basic"}}'),
    (3, 'north', NULL, 'Gift cards have no refunds', 'de', NULL),
    (4, 'south', 'Refunds', 'Southern refunds take a month', 'en', NULL),
    (5, 'south', 'Hours', 'Open on weekdays', 'en', NULL);

SELECT pgcontext.create_collection('docs', 'docs');
SELECT pgcontext.register_semantic_rerank_source('docs', 'body', 'body', 'version');
SELECT pgcontext.register_filter_column('docs', 'lang', 'lang');
SELECT pgcontext.register_jsonb_path('docs', 'tier', 'attrs', '{shop,tier}');
