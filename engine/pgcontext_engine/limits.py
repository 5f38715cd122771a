"""Every limit that a caller can meet."""

KIB = 1024
MIB = 1024 * KIB

NAME_BYTES = 256
KEY_COLUMNS = 8
TEXT_COLUMNS = 32

# One call.
CANDIDATES = 512
TEXT_BYTES = 32 * KIB
QUERY_BYTES = 64 * KIB
CONTRIBUTIONS = 127
METADATA_KEYS = 8
METADATA_VALUE_BYTES = KIB
WAIT_MILLIS = 60_000
DEFAULT_WAIT_MILLIS = 10_000
CLEANUP_BATCH = 10_000

# Workers.
CONTENT_BYTES = 4 * MIB
LINE_BYTES = 6 * MIB
ANSWER_BYTES = 256 * KIB
TEXTS_TO_EMBED = 64
VECTORS_BYTES = 6 * MIB
ADDRESSES = 16
SOCKET_PATH_BYTES = 103

# Retrievers.
BRANCHES = 8
BRANCH_ROWS = 1_000
# Only this many rows of a built-in branch add to fused scores, unless more are reranked.
FUSION_DEPTH = 100
RERANK_DEPTH = 20
QUESTION_TERMS = 128
PHRASES, PHRASE_CHARS = 4, 300
# At most this many of the words that no row has are tried with a letter changed.
CORRECTED_WORDS = 5
# One word gets at most this many replacements.
REPLACEMENTS = 10
# Up to about this many chunks, every one that has a word of the question is scored.
EXACT_CHUNKS = 20_000
QUESTION_EMBEDDING_SECONDS = 5
LIST_ENTRIES = 32
IDENTIFIERS = 64
ARRAY_ENTRIES = 1_000
DIMENSIONS = 16_000
WEIGHT = 1_000_000
MAX_FUSION_K = 1_000_000
DESCRIPTION_BYTES = 4 * KIB
#: So much of a row's text is searched without an index, and with one.
SEARCHED_CHARS = 200_000
INDEXED_CHARS = 5_000_000
TITLE_CHARS = 150
PASSAGES_PER_ROW = 10
PASSAGE_CHARS = 4_000
CHUNKS_TO_EMBED = 512
# A text of up to this length is read whole to choose its passage.
SPAN_CHARS = 32_000
FETCHED_CHARS = 1_000_000
DEFAULT_FETCHED_CHARS = 8_000
DEFAULT_MAX_ROWS = 100

# JSON arguments. Each pair is the maximum bytes of text and the maximum tokens.
JSON_DEPTH = 64
LARGE_JSON = (4 * MIB, 100_000)
FILTER_JSON = (256 * KIB, 1_024)
SEARCH_FILTER_JSON = (MIB, 25_000)
FILTER_CONDITIONS = 256
DEFINITION_JSON = (256 * KIB, 20_000)
ANSWER_JSON = (ANSWER_BYTES, 4_096)
KEY_JSON = (256 * KIB, 64)

INT64 = 2**63 - 1
FLOAT4 = 3.4e38
JS_INTEGER_LIMIT = 2**53
