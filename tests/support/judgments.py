"""The same judgments and queries, in each form that `eval` reads."""

import json

from pgcontext_rerank.evaluation.datasets import Query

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
    "title_like_a_header": "Question, product id\n" + CLEAN,
    "old_mac": CLEAN.replace("\n", "\r"),
    "title_and_gaps": "Judgments,,,\n,,,\n" + CLEAN.replace("\n2", "\n,,,\n\n2") + ",,,\n",
    "semicolons": "sep=;\nQuery ID;Question;Doc ID;Grade;Notes;\n"
    '1;"Où, ""ça""?";7;2,0;x;\n1;"Où, ""ça""?"; 8 ;0,0\n2;b;7;TRUE',
}
QRELS = {
    "trec": "# qid, iteration, docid, rel\n# first, second\n1 0 7 2\n1\tQ0  8 0 # unsure\n\n2 0 7 1",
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
