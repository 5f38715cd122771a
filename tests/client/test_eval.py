import json
import math

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import label_ranking_average_precision_score, ndcg_score, recall_score

from pgcontext_rerank.cli import main
from pgcontext_rerank.evaluation import datasets, metrics
from pgcontext_rerank.evaluation.datasets import BadDataset, Query
from support import chunks
from support.puppet import failure
from support.retrievers import branch, define
from support.sql import SENTINEL, respond


@given(grades=st.lists(st.integers(0, 3), min_size=11, max_size=30))
def test_measures_agree_with_scikit_learn(grades):
    keys = list(map(str, range(len(grades))))
    found = metrics.measure(keys, dict(zip(keys, grades, strict=True)))
    falling, relevant = [-np.arange(len(grades))], np.array(grades) > 0
    assert found["ndcg"] == pytest.approx(ndcg_score([grades], falling, k=10))
    assert found["recall"] == pytest.approx(
        recall_score(relevant, np.arange(len(grades)) < 10, zero_division=0)
    )
    first = relevant & (relevant.cumsum() == 1)
    assert found["hit_rate"] == first[:10].any()
    assert found["mrr"] == pytest.approx(
        label_ranking_average_precision_score([first], falling) * found["hit_rate"]
    )


@pytest.mark.parametrize(
    ("shift", "verdict"), [(0.1, "better"), (-0.1, "worse"), (0, "no evident difference")]
)
def test_the_interval_agrees_with_scipy(shift, verdict):
    differences = np.random.default_rng(1).normal(shift, 0.2, 200)
    found = metrics.compare(differences.tolist())
    assert found.verdict == verdict
    assert (found.low, found.high) == pytest.approx(
        stats.ttest_1samp(differences, 0).confidence_interval(), abs=0.002
    )
    assert metrics.compare([0.5] * 5 + [0] * 50).verdict == "no evident difference"


EXPECTED = [Query("1", 'Où, "ça"?', {"7": 2, "8": 0}), Query("2", "b", {"7": 1})]
CLEAN = 'query_id,query,key,relevance\n1,"Où, ""ça""?",7,2\n1,"Où, ""ça""?",8,0\n2,b,7,1\n'
SAVED = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "formatted": CLEAN.replace(" ", "\xa0", 1).replace(",2\n", ",2.00E+00\n"),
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


def test_beir_and_trec(tmp_path):
    (tmp_path / "qrels").mkdir()
    (tmp_path / "qrels/test.tsv").write_text(
        "query-id\tcorpus-id\tscore\n1\t7\t2\n1\t8\t0\n2\t7\t1\n"
    )
    lines = [
        json.dumps({"_id": each.id, "text": each.text})
        for each in [*EXPECTED, Query("3", "unjudged")]
    ]
    (tmp_path / "queries.jsonl").write_text("\n".join(lines))
    (tmp_path / "trec").write_text("1 0 7 2\n1\tQ0  8 0\n\n2 0 7 1")
    (tmp_path / "topics").write_text('1\tOù, "ça"?\n2\tb\n')
    assert (
        datasets.load(tmp_path) == datasets.load(tmp_path / "trec", tmp_path / "topics") == EXPECTED
    )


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
        (f"query,key,verdict\n{SENTINEL},7,0".encode(), "column relevance"),
    ],
)
def test_a_bad_file_names_its_cause(tmp_path, content, cause):
    (tmp_path / "j.csv").write_bytes(content)
    with pytest.raises(BadDataset, match=cause) as caught:
        datasets.load(tmp_path / "j.csv")
    assert SENTINEL not in str(caught.value)


@pytest.fixture
def evaluate(cluster, database, tmp_path, puppet, admin):
    """Ten queries, each answered by one row. The first stage gives 1, 2, 3; the puppet reverses it."""

    def run(answer, *options, **rerank):
        define(
            admin,
            branches=[branch("SELECT id FROM docs ORDER BY id")],
            rerank={"reranker": "r"} | rerank,
        )
        (tmp_path / "j.csv").write_text(
            "query,key\n" + "".join(f"<b>q{n}</b>,{answer}\n" for n in range(10))
        )
        arguments = [
            "eval",
            "help",
            tmp_path / "j.csv",
            "--role",
            "north",
            "--dsn",
            cluster.dsn(database, "app"),
            *options,
        ]
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    return run


@pytest.mark.parametrize("policy", ["require_reranker", "allow_fused_fallback"])
def test_failures_are_counted_apart_and_a_loss_is_a_loss(evaluate, puppet, policy):
    puppet.reply = lambda envelope: (
        failure("crash") if envelope["query"][4] in "123" else respond
    )(envelope)
    result = json.loads(evaluate(1, "--json", failure_policy=policy).stdout)
    off, on = result["runs"]
    assert (result["role"], result["queries"], result["counted_apart"], result["verdict"]) == (
        "north",
        10,
        3,
        "worse",
    )
    assert (off["quality"]["ndcg"], off["degraded_share"]) == (1, 0)
    assert on["quality"] == pytest.approx({"ndcg": 0.5, "mrr": 1 / 3, "recall": 1, "hit_rate": 1})
    assert (on["degraded_share"], on["empty_share"], on["comparison"]["pairs"]) == (0.3, 0, 7)
    assert (len(result["lost"]), result["gained"]) == (7, [])


def test_table_and_report(evaluate, tmp_path):
    done = evaluate(3, "--report", tmp_path / "report.html", max_candidates=20, top_n=5)
    assert (
        "Top 20 reranked: better. nDCG@10 +0.500" in done.stdout and "at most 5 rows" in done.stdout
    )
    page = (tmp_path / "report.html").read_text()
    assert page.count("<circle") == 3 and "&lt;b&gt;q0" in page
    assert "<b>" not in page and "src=" not in page and "href=" not in page


def test_depths_and_arguments(evaluate, tmp_path):
    (tmp_path / "args").write_text(
        "\n".join(json.dumps({"_id": f"<b>q{n}</b>", "k": n}) for n in range(10))
    )
    result = json.loads(
        evaluate(2, "--json", "--depth", 2, "--query-args", tmp_path / "args").stdout
    )
    assert [run["quality"]["ndcg"] for run in result["runs"]] == pytest.approx(
        [1 / math.log2(3), 1]
    )
    assert 'argument "k"' in evaluate(2, "--args", '{"k": "x"}').stderr


@pytest.mark.parametrize(
    ("key", "cause"), [("4", "None of the judged keys"), ("2.0", "spreadsheet")]
)
def test_keys_that_name_no_row_are_not_taken_for_poor_ranking(evaluate, key, cause):
    done = evaluate(key)
    assert done.exit_code == 1 and cause in done.stderr


def test_a_worker_that_always_fails_is_an_error(evaluate, puppet):
    puppet.reply = failure("crash")
    done = evaluate(1)
    assert done.exit_code == 1 and "10 of 10" in done.stdout and "doctor" in done.stderr


@pytest.mark.parametrize("role", ["", "none"])
def test_a_role_that_set_role_would_ignore_is_refused(evaluate, role):
    assert evaluate(1, "--role", role).exit_code == 2


def test_keys_of_several_columns(cluster, database, tmp_path, worker, admin, owner):
    owner.execute(chunks.SCHEMA)
    every = branch("SELECT tenant, document, chunk FROM passages ORDER BY 1, 2, 3")
    define(admin, collection="passages", columns=[], branches=[every])

    def evaluate(*lines):
        (tmp_path / "j.csv").write_text("\n".join(["query,key,relevance", *lines]))
        place = "--role", "north", "--dsn", cluster.dsn(database, "app")
        return CliRunner().invoke(main, ["eval", "help", str(tmp_path / "j.csv"), "--json", *place])

    five_days = 'five days,"[""north"", 7, 2]",1'
    others = 'parcels,"[""north"",""8"",""1""]",1', 'parcels,"[""south"", 7, 1]",0'
    result = json.loads(evaluate(five_days, *others).stdout)
    assert [run["quality"]["mrr"] for run in result["runs"]] == pytest.approx(
        [(1 / 2 + 1 / 3) / 2, 1]
    )
    assert result["notes"] == ["1 of 3 judged keys are not rows that this role can see."]
    assert "tenant, document, chunk" in evaluate("five days,7,1").stderr
    assert "two grades" in evaluate(five_days, 'five days,"[""north"",7,""2""]",0').stderr
