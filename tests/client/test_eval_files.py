"""The files that `eval` reads."""

import gzip

import pytest

from pgcontext_rerank.evaluation import columns, datasets, files
from pgcontext_rerank.evaluation.files import BadDataset
from support.judgments import CLEAN, EXPECTED, QRELS, QUERIES, SAVED
from support.sql import SENTINEL


@pytest.mark.parametrize("form", SAVED)
def test_csv_as_spreadsheets_save_it(tmp_path, form):
    (tmp_path / "j.csv").write_text(SAVED[form], newline="")
    assert datasets.load(tmp_path / "j.csv") == EXPECTED


@pytest.mark.parametrize(
    ("qrels", "queries"),
    [*((each, "beir") for each in QRELS), *(("trec", each) for each in QUERIES)],
)
def test_the_fields_formats(tmp_path, qrels, queries):
    (tmp_path / "qrels").mkdir()
    (tmp_path / "qrels/test.tsv").write_text(QRELS[qrels])
    (tmp_path / "queries.jsonl.gz").write_bytes(gzip.compress(QUERIES[queries].encode()))
    assert datasets.load(tmp_path) == EXPECTED


@pytest.mark.parametrize(
    ("header", "options", "key"),
    [
        ("query,line,chunk_id,relevance", {}, "7"),
        ("query,id,key,relevance", {}, "7"),
        ("query,key,manual,relevance", {"key_column": "manual"}, "7"),
        ("query,notes,sku,relevance", {"own_key": ["sku"]}, "7"),
        ("query,id,notes,relevance", {}, "1"),
        ("query,id,key,line", {}, "7"),
        ("query,id,chunk_id,relevance", {}, None),
        ("query,id,chunk,relevance", {"own_key": ["id"]}, None),
        ("query,tenantId,article,relevance", {}, None),
        ("query,key,key,relevance", {}, None),
        ("id,query,notes,relevance", {"own_key": ["id"]}, None),
        ("query,notes,doc_id,relevance", {"own_key": ["id"], "table_columns": ["doc_id"]}, None),
        ("query,notes,chunk_id,relevance", {"key_column": "doc_id"}, None),
        ("query,key,score,label", {}, None),
    ],
)
def test_a_column_in_doubt_is_not_guessed(tmp_path, header, options, key):
    (tmp_path / "j.csv").write_text(f"{header}\nq,1,7,1\n")
    layout = columns.judgments_layout(**options)
    if key:
        assert datasets.load(tmp_path / "j.csv", layout=layout)[0].grades == {key: 1}
    else:
        with pytest.raises(BadDataset, match=r"line 1: the .* could be in column \d \(.*\),? or "):
            datasets.load(tmp_path / "j.csv", layout=layout)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("1\ta\tb\n2\tc\td", "more than two columns"),
        ("1 a\n", "line 1: this is not an ID"),
        ("<top><num>1</top>", "topic 1"),
        ('{"_id": "1", "text": "a"}\n{"_id": "2"}', "line 2: a query needs"),
        ('{"_id": "1", "text": null}', "line 1: its query is empty"),
        ("<html>", "holds no queries"),
        ("9\ta", "test.tsv, line 3: its query's ID is not in"),
    ],
)
def test_a_bad_file_of_queries_is_the_one_blamed(tmp_path, content, cause):
    (tmp_path / "test.tsv").write_text(QRELS["trec"])
    (tmp_path / "asked").write_text(content)
    with pytest.raises(BadDataset, match=cause) as caught:
        datasets.load(tmp_path / "test.tsv", tmp_path / "asked")
    assert "asked" in str(caught.value)


def test_stray_quotes_in_a_tsv_swallow_no_lines(tmp_path):
    (tmp_path / "j").write_text('query\tkey\n"26 wheel\t3\nlock\t17\ntyre 26"\t4\n')
    assert [each.text for each in datasets.load(tmp_path / "j")] == [
        '"26 wheel',
        "lock",
        'tyre 26"',
    ]


def test_a_packed_file_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 1000)
    packed = gzip.compress(b"\n" * 1001)
    for content, cause in ((packed, "more than 1000 bytes"), (packed[:15], "not a complete gzip")):
        (tmp_path / "j.gz").write_bytes(content)
        with pytest.raises(BadDataset, match=cause):
            datasets.load(tmp_path / "j.gz")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("cp1252"), "--encoding"),
        (CLEAN.encode("utf-16"), "--encoding"),
        (b"", "no judgments"),
        (b'query,key,relevance,notes\na,7,1,"see\nb,7,1,\n', "never closed"),
        (b"1 0 7 1\n", "--queries"),
        (f"a,b\n{SENTINEL},1".encode(), "line 1: .* header"),
        (f"query,key,relevance\n{SENTINEL},7,high".encode(), "line 2: the relevance"),
        (f"query,key,relevance\n{SENTINEL},7,".encode(), "line 2: the relevance"),
        (f"query,key,relevance\n{SENTINEL}, too,7,1".encode(), "line 2: it has more cells"),
        (f"query,key,relevance\n{SENTINEL},7,1\n{SENTINEL},7,0".encode(), "line 3: it contradicts"),
        (f"query,key,verdict\n{SENTINEL},7,0".encode(), "the relevance could be"),
        (b'{"query": "a", "key": 1}\n{"query": ', "line 2: this is not valid JSON"),
        (b'{"query": {"text": "a"}, "key": 1}', "not a string"),
        (b'{"1": {"7": 1}, "1": {"8": 1}}', "repeats a name"),
        (b'{"query": "\\u0000", "key": 1}', "NUL"),
    ],
)
def test_a_bad_file_names_its_cause(tmp_path, content, cause):
    (tmp_path / "j.csv").write_bytes(content)
    with pytest.raises(BadDataset, match=cause) as caught:
        datasets.load(tmp_path / "j.csv")
    assert SENTINEL not in str(caught.value)
