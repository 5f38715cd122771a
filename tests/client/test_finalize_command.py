import codecs
import json

from click.testing import CliRunner

from pgcontext_rerank.cli import main
from support.sql import SENTINEL, keys, prepare, respond
from support.worker import line


def test_bad_lines_do_not_stop_the_rest_or_reach_the_log(cluster, database, north, server_log):
    first, last = (line(respond(prepare(north))) for _ in range(2))
    bad = [f"{{{SENTINEL}\n".encode(), line({"model": f"{SENTINEL}\0"}), line({"request_id": 5})]
    stdin = codecs.BOM_UTF8 + first.replace(b"\n", b"\r\n") + b"\n" + b"".join(bad) + last.strip()
    done = CliRunner().invoke(
        main, ["finalize", "--dsn", cluster.dsn(database, "north")], input=stdin
    )
    assert done.exit_code == 1
    assert [keys(json.loads(each)) for each in done.stdout.splitlines()] == [["3", "2", "1"]] * 2
    assert [each[:7] for each in done.stderr.splitlines()] == ["Line 3:", "Line 4:", "Line 5:"]
    assert "42704" in done.stderr
    assert SENTINEL not in done.stderr + server_log()


def test_a_mistyped_dsn_is_not_echoed():
    done = CliRunner().invoke(main, ["finalize", "--dsn", f"password {SENTINEL}"])
    assert done.exit_code == 2 and SENTINEL not in done.output
