-- The server logs in with no rights of its own, and becomes the role that a token names.
CREATE ROLE front LOGIN NOINHERIT IN ROLE bikes, books;
GRANT EXECUTE ON FUNCTION
    pgcontext.register_retriever, pgcontext.certify_retriever, pgcontext.decertify_retriever TO bikes;

SELECT pgcontext.register_retriever('help', $${
  "description": "Help-centre articles, by meaning",
  "synonyms": ["support", "faq"],
  "collection": "articles", "source": "text", "columns": ["title", "body"],
  "params": [{"name": "q", "type": "STRING", "required": true, "description": "The customer's question"},
             {"name": "k", "type": "INT", "default": 20, "description": "Candidates"}],
  "query_param": "q",
  "branches": [{"name": "keyword", "sql": "SELECT id, ts_rank(words, query, 1)\nFROM public.articles, pgcontext.any_words('english', ${q}) query\nWHERE words @@ query AND ${filter} ORDER BY 2 DESC LIMIT ${k}"}],
  "rerank": {"reranker": "minilm", "max_candidates": 20, "failure_policy": "allow_fused_fallback"}
}$$);
SELECT pgcontext.certify_retriever('help');

SELECT pgcontext.register_retriever('titles', $${
  "description": "Articles whose title holds a word",
  "collection": "articles", "source": "text", "columns": ["title"],
  "params": [{"name": "word", "type": "STRING", "required": true}],
  "branches": [{"name": "title", "sql": "SELECT id FROM public.articles WHERE strpos(lower(title), lower(${word})) > 0 ORDER BY title"}]
}$$);
