"""The files that `eval` reads."""

import gzip
import json

import pytest

from pgcontext_rerank.evaluation import datasets, files
from pgcontext_rerank.evaluation.datasets import Query
from pgcontext_rerank.evaluation.files import BadDataset
from support.sql import SENTINEL

EXPECTED = [Query("1", 'Où, "ça"?', {"7": 2, "8": 0}), Query("2", "b", {"7": 1})]
CLEAN = 'query_id,query,key,relevance\n1,"Où, ""ça""?",7,2\n1,"Où, ""ça""?",8,0\n2,b,7,1\n'
RECORDS = [
    {"qid": int(each.id), "question": each.text, "docId": int(key), "label": grade}
    for each in EXPECTED
    for key, grade in each.grades.items()
]
SAVED = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "formatted": CLEAN.replace(" ", "\xa0", 1).replace(",2\n", ",2.00E+00\n"),
    "numbered": "id," + CLEAN.replace("\n", "\n9,", 3),
    "quoted_tsv": '"query_id"\t"query"\t"key"\t"relevance"\n'
    '"1"\t"Où,\t""ça""?"\t"7"\t"2"\n"1"\t"Où, ""ça""?"\t"8"\t"0"\n"2"\t"b"\t"7"\t"1"',
    "json_lines": "\n".join(map(json.dumps, RECORDS)),
    "json_array": json.dumps(RECORDS, indent=2),
    "more_columns": CLEAN.replace("\n", ",x,y\n").replace("x,y", "doc_id,topic", 1),
    "old_mac": CLEAN.replace("\n", "\r"),
    "title_and_gaps": "Judgments,,,\n,,,\n" + CLEAN.replace("\n2", "\n,,,\n\n2") + ",,,\n",
    "semicolons": "sep=;\nQuery ID;Question;Doc ID;Grade;Notes;\n"
    '1;"Où, ""ça""?";7;2,0;x;\n1;"Où, ""ça""?"; 8 ;0,0\n2;b;7;TRUE',
}


@pytest.mark.parametrize("form", SAVED)
def test_csv_as_spreadsheets_save_it(tmp_path, form):
    (tmp_path / "j.csv").write_text(SAVED[form], newline="")
    assert datasets.load(tmp_path / "j.csv") == EXPECTED


QRELS = {
    "trec": "# qid, iteration, docid, rel\n1 0 7 2\n1\tQ0  8 0 # unsure\n\n2 0 7 1",
    "quoted": '"1"\t"0"\t"7"\t"2"\n"1"\t"0"\t"8"\t"0"\n"2"\t"0"\t"7"\t"1"\n',
    "beir": "query-id\tcorpus-id\tscore\n# first round\n1\t7\t2\n1\t8\t0\n2\t7\t1\n",
    "ranx": json.dumps({each.id: each.grades for each in EXPECTED}, indent=2),
}
ASKED = [*EXPECTED, Query("3", "unjudged")]
QUERIES = {
    "beir": "\n".join(json.dumps({"_id": q.id, "text": q.text, "query": "x"}) for q in ASKED),
    "lines": "\n".join(json.dumps({"id": int(q.id), "text": q.text}) for q in ASKED),
    "array": json.dumps([{"query_id": q.id, "query": q.text} for q in ASKED]),
    "object": json.dumps({q.id: q.text for q in ASKED}),
    "tabbed": '1\tOù,\t"ça"?\n2\tb\n',
    "headed": 'id\ttext\n1\tOù,\t"ça"?\n2\tb\n3\t"open\n',
    "quoted": '"1"\t"Où, ""ça""?"\n"2"\t"b"\n',
    "topics": '<top>\n<num> Number: 001\n<title> Topic: Où,\n"ça"?\n<desc> More\n</top>\n'
    "<top><num>2</num><title>b</title></top>",
    "xml": '<topics><topic number="1"><query>Où, &quot;ça&quot;?</query></topic>'
    '<topic number="2"><query>b</query></topic></topics>',
}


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
        ("query,id,chunk_id,relevance", {}, None),
        ("query,id,chunk,relevance", {"own_key": ["id"]}, None),
        ("query,tenantId,article,relevance", {}, None),
        ("query,key,key,relevance", {}, None),
        ("query,key,score,label", {}, None),
    ],
)
def test_a_column_in_doubt_is_not_guessed(tmp_path, header, options, key):
    (tmp_path / "j.csv").write_text(f"{header}\nq,1,7,1\n")
    if key:
        assert datasets.load(tmp_path / "j.csv", **options)[0].grades == {key: 1}
    else:
        with pytest.raises(BadDataset, match="line 1: the .* could be in the column '.*' or '"):
            datasets.load(tmp_path / "j.csv", **options)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("1\ta\tb\n2\tc\td", "more than two columns"),
        ("1 a\n", "line 1: this is not an ID"),
        ("<top><num>1</top>", "topic 1"),
        ('{"_id": "1", "text": "a"}\n{"_id": "2"}', "line 2: a query needs"),
        ('{"_id": "1", "text": null}', "line 1: its query is empty"),
        ("<html>", "holds no queries"),
        ("9\ta", "test.tsv, line 2: its query's ID is not in"),
    ],
)
def test_a_bad_file_of_queries_is_the_one_blamed(tmp_path, content, cause):
    (tmp_path / "test.tsv").write_text(QRELS["trec"])
    (tmp_path / "asked").write_text(content)
    with pytest.raises(BadDataset, match=cause) as caught:
        datasets.load(tmp_path / "test.tsv", tmp_path / "asked")
    assert "asked" in str(caught.value)


def test_a_packed_file_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 1000)
    packed = gzip.compress(b"\n" * 1001)
    for content, cause in ((packed, "more than 1000 bytes"), (packed[:15], "not a whole gzip")):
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
        (b'{"1": {"7": 1}, "1": {"8": 1}}', "a name twice"),
        (b'{"query": "\\u0000", "key": 1}', "NUL"),
    ],
)
def test_a_bad_file_names_its_cause(tmp_path, content, cause):
    (tmp_path / "j.csv").write_bytes(content)
    with pytest.raises(BadDataset, match=cause) as caught:
        datasets.load(tmp_path / "j.csv")
    assert SENTINEL not in str(caught.value)
