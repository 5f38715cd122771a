"""The commands embed and vectors."""

import itertools
import os
import pty
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib import import_module
from types import SimpleNamespace

import pytest

from pgcontext_rerank.index.parallel import JobConnection
from support.indexes import INDEX, found_and_reason, prose, running, wrong_vectors
from support.puppet import failure, puppet_at, vectors
from support.searches import create, found, make_notes, search
from support.sql import SENTINEL, call, column, one
from support.worker import wait_until
from tools.front import COMMAND


def let_north_write(owner):
    owner.execute(f"GRANT ALL ON ALL TABLES IN SCHEMA {INDEX} TO north")
    for table in ("chunks", "vectors"):
        owner.execute(f"CREATE POLICY writer ON {INDEX}.{table} TO north USING (true)")


@pytest.fixture
def prepared(indexed, embedder):
    return partial(indexed, embedder="e")


def test_each_chunk_is_embedded_once(prepared, owner, commands, embedder):
    prepared(["a" * size + "b" for size in range(150)])
    assert "150 chunks wait" in commands.run("doctor", exit_code=1)
    embedder.embedded.clear()
    assert "Embedded 150 chunks" in commands.run("embed", "notes")
    assert wrong_vectors(owner) == [] and len(embedder.embedded) == 150
    owner.execute(
        "UPDATE notes SET topic = 'x', body = body; UPDATE notes SET body = 'c' WHERE id = 7"
    )
    assert "Embedded 1 chunks" in commands.run("embed", "notes")
    assert wrong_vectors(owner) == [] and "FAIL" not in commands.run("doctor")


@pytest.mark.slow
def test_a_row_of_more_chunks_than_a_request_holds(host, prepared, north, commands, embedder):
    prepared([prose(2000), f"{prose(12)}\n\n# A\n" * 5], embedder="e")
    commands.run("embed", "notes")
    assert len(embedder.embedded) == len(set(embedder.embedded)) > 100
    assert found_and_reason(north, "a")[1] is None


@pytest.mark.slow
def test_several_processes_share_the_work(host, prepared, owner, commands, embedder):
    prepared([f"{'a' * (n % 7)} b {n}" for n in range(900)] + [prose(600)])
    # Each has taken a batch before any is answered.
    first_three, answer = threading.Barrier(3, timeout=30), embedder.embed
    turns = iter([first_three.wait] * 3)
    embedder.embed = lambda request: (next(turns, int)(), answer(request))[1]
    with ThreadPoolExecutor(3) as pool:
        arguments = commands.arguments("embed", "notes", "--jobs", 1)
        reports = list(
            pool.map(lambda _: subprocess.check_output([COMMAND, *arguments], text=True), range(3))
        )
    counts = [int(each.split()[1]) for each in reports]
    assert min(counts) > 0 and sum(counts) == len(embedder.embedded) == len(set(embedder.embedded))
    assert sum(counts) == one(owner, f"SELECT count(*) FROM {INDEX}.chunks")


def test_rows_that_another_process_never_lets_go_are_a_failure(
    prepared, commands, embedder, monkeypatch
):
    prepared(["aaaa"])
    monkeypatch.setattr("pgcontext_rerank.index.embedding.CLAIM_WAIT_SECONDS", 0.2)
    is_asked, may_answer = threading.Event(), threading.Event()
    embedder.embed = lambda request: (is_asked.set(), may_answer.wait(30), vectors(request))[2]
    with subprocess.Popen([COMMAND, *commands.arguments("embed", "notes")]) as first:
        assert is_asked.wait(30)
        report = commands.run("embed", "notes", exit_code=1)
        may_answer.set()
    assert "1 could not be embedded:\nAnother `embed`" in report
    assert first.returncode == 0


@pytest.mark.slow
def test_its_own_slow_batch_of_a_long_row_is_no_failure(
    prepared, owner, commands, embedder, monkeypatch
):
    prepared([" ".join(f"Line {n} of the handbook says nothing." for n in range(15_000))])
    monkeypatch.setattr("pgcontext_rerank.index.embedding.CLAIM_WAIT_SECONDS", 0.2)
    pauses = iter([1])
    embedder.embed = lambda request: (time.sleep(next(pauses, 0)), vectors(request))[1]
    commands.run("embed", "notes", "--jobs", 4)
    assert len(embedder.embedded) == one(owner, f"SELECT count(*) FROM {INDEX}.chunks") > 512


def test_held_rows_keep_a_busy_tables_model_from_being_complete(
    prepared, owner, commands, embedder, monkeypatch
):
    prepared(["held", "a"])
    claim, keys = JobConnection.claim, itertools.count(3)

    def all_but_the_first_row(connection, scopes):
        return claim(
            connection,
            {chunk: scope for chunk, scope in scopes.items() if not chunk.endswith(" 1")},
        )

    def write_then_embed(request):
        owner.execute("INSERT INTO notes (id, body) VALUES (%s, 'b')", [next(keys)])
        return vectors(request)

    monkeypatch.setattr("pgcontext_rerank.index.embedding.CLAIM_WAIT_SECONDS", 0)
    monkeypatch.setattr(JobConnection, "claim", all_but_the_first_row)
    embedder.embed = write_then_embed
    assert "1 could not be embedded" in commands.run("embed", "notes", exit_code=1)
    assert column(owner, f"SELECT part FROM {INDEX}.completed") == ["words"]


def test_max_text_chars_keeps_a_rows_end_from_going_out(prepared, owner, north, commands, embedder):
    prepared([f"{prose(200)} A fox."])
    source = {
        "collection": "notes",
        "source_name": "text",
        "text_column": "body",
        "max_text_chars": 50,
    }
    call(owner, "register_semantic_rerank_source", **source, allow_external=True)
    assert "max_text_chars" in commands.run("embed", "notes", exit_code=1)
    assert embedder.embedded == []
    (row,) = search(north, "fox")
    assert row.passage and prose(200)[:50].startswith(row.passage)


def test_it_never_writes_to_a_users_own_column(host, indexed, owner, commands, embedder):
    indexed(["aaaa"])
    owner.execute("ALTER TABLE notes ADD own real[]")
    create(owner, vector_column="own", embedder="e")
    assert "your own vectors" in commands.run("embed", "notes")
    assert (column(owner, "SELECT own FROM notes"), embedder.embedded) == ([None], [])


@pytest.mark.slow
def test_it_shows_its_progress_on_a_terminal(prepared, commands, monkeypatch):
    prepared(["a"] * 100)
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    shown = b""
    with subprocess.Popen([COMMAND, "embed", "notes", "--dsn", commands.dsn()], stderr=terminal):
        os.close(terminal)
        with suppress(OSError):  # That is how a terminal ends.
            while part := os.read(screen, 4096):
                shown += part
    os.close(screen)
    assert b"Embedding" in shown and b"100%" in shown


def test_a_blank_row_does_not_wait_and_is_near_to_nothing(host, prepared, north, commands):
    prepared(["aaaa", " ", None, "<p></p>"])
    assert "Embedded 1 chunks" in commands.run("embed", "notes")
    assert found_and_reason(north, "a") == ([1], None)


def test_an_edit_while_the_model_works_gets_no_old_vector(
    host, prepared, owner, commands, embedder
):
    prepared(["aaaa", "bbbb"])

    def edit_then_embed(request):
        embedder.embed = vectors
        owner.execute("SET lock_timeout = '5s'; UPDATE notes SET body = 'cccc' WHERE id = 1")
        return vectors(request)

    embedder.embed = edit_then_embed
    commands.run("embed", "notes")
    assert not wrong_vectors(owner), "the promise is broken"
    assert embedder.embedded[-1] == "cccc"


def test_a_row_that_is_withdrawn_meanwhile_is_sent_no_further(
    host, prepared, owner, commands, embedder
):
    prepared([prose(2000)])
    let_north_write(owner)
    embedder.embed = lambda request: (
        owner.execute("UPDATE notes SET tenant = 'south'") and vectors(request)
    )
    commands.run("embed", "notes", role="north")
    assert len(embedder.embedded) == 64


def test_an_applications_locks_do_not_touch_it(host, prepared, owner, commands):
    prepared(["aaaa", "bbbb"])
    with owner.transaction():
        owner.execute("UPDATE notes SET topic = 'x' WHERE id = 1; SELECT FROM notes FOR UPDATE")
        commands.run("embed", "notes")
    assert wrong_vectors(owner) == []


def test_a_bad_chunk_does_not_stop_the_rest(host, prepared, owner, commands, embedder, server_log):
    prepared(["a", f"{SENTINEL} 1", "b", f"{SENTINEL} 2", "c"])
    embedder.embed = lambda request: (failure("crash") if SENTINEL in str(request) else vectors)(
        request
    )
    printed = commands.run("embed", "notes", exit_code=1)
    assert "2 could not be embedded" in printed and wrong_vectors(owner) == [2, 4]
    assert SENTINEL not in printed + server_log()


def test_an_embedder_that_is_down_stops_the_command_at_once(prepared, commands, embedder):
    prepared(["a"] * 100)
    embedder.embed = failure("unavailable")
    embedder.connections = 0
    assert "the embedder failed" in commands.run("embed", "notes", "--jobs", 1, exit_code=1)
    assert embedder.connections == 2


def test_a_role_under_policies_is_told_so(host, prepared, owner, commands):
    prepared(["aaaa", "bbbb"])
    owner.execute("UPDATE notes SET tenant = 'south' WHERE id = 2")
    assert "granted ALL" in commands.run("embed", "notes", role="north", exit_code=1)
    let_north_write(owner)
    assert "Row-level security" in commands.run("embed", "notes", role="north")
    assert (wrong_vectors(owner), one(owner, f"SELECT completed FROM {INDEX}.info")) == (
        [2],
        ["words"],
    )
    assert "Row-level security" not in commands.run("embed", "notes")


@pytest.mark.parametrize("source_allows", [False, True])
@pytest.mark.parametrize("roles", [None, ["owner"]])
@pytest.mark.slow
def test_an_external_embedder_needs_both_consents(
    prepared, admin, commands, embedder, source_allows, roles
):
    embedder.embedder["external"] = True
    call(admin, "register_embedder", embedder="e", address=embedder.address, allowed_roles=roles)
    prepared(["aaaa"], allow_external=source_allows)
    may_leave = source_allows and bool(roles)
    commands.run("embed", "notes", exit_code=int(not may_leave))
    assert embedder.embedded == (["aaaa"] if may_leave else [])


def test_it_keeps_to_the_embedders_max_candidates(host, prepared, admin, commands, embedder):
    prepared(["a"] * 5)
    call(admin, "register_embedder", embedder="e", address=embedder.address, max_candidates=2)
    sizes = []
    embedder.embed = lambda request: sizes.append(len(request["texts"])) or vectors(request)
    assert "Embedded 5 chunks" in commands.run("embed", "notes")
    assert max(sizes) == (5 if host == "client" else 2)  # A file has no such setting.


@pytest.mark.slow
def test_it_may_be_killed_and_run_twice_at_once(prepared, owner, commands, embedder):
    prepared(["a" * (size % 50) + "b" for size in range(700)])
    embedder.embed = lambda request: vectors(request) if len(embedder.embedded) < 200 else None
    with running(commands, "embed", "notes"):
        wait_until(lambda: len(embedder.embedded) >= 200)
    assert 0 < len(wrong_vectors(owner)) < 700
    embedder.embed = vectors
    with (
        running(commands, "embed", "notes") as first,
        running(commands, "embed", "notes") as second,
    ):
        assert (first.wait(), second.wait()) == (0, 0)
    assert wrong_vectors(owner) == []


@pytest.mark.parametrize("kind", ["real[]", "pgvector"])
@pytest.mark.slow
def test_a_second_model_is_filled_beside_the_live_one(
    request, host, indexed, owner, admin, north, commands, embedder, kind, shared_folder
):
    if kind == "pgvector":
        request.getfixturevalue("pgvector")
    indexed(["aaaa", "bbbb"], embedder="e")
    commands.run("embed", "notes")
    with puppet_at(shared_folder / "next") as other:
        other.embedder["model"] = "lengths"
        other.embed = lambda request: vectors(request, lambda text: [1e6 * text.count("a"), 1e6])
        call(admin, "register_embedder", embedder="next", address=other.address)
        create(owner, search="next", embedder="next")
        assert found_and_reason(north, "bbbb", retriever="next") == ([2], "not_embedded")
        commands.run("embed", "next")
        assert (
            found_and_reason(north, "a")
            == found_and_reason(north, "aa", retriever="next")
            == ([1, 2], None)
        )
        assert commands.run("vectors", "notes") == "lengths@7: 2 vectors\nletters@7: 2 vectors\n"
        create(owner, embedder="next")
        assert "letters@7" in commands.run("vectors", "notes", "--drop", "letters", exit_code=1)
        assert commands.run("vectors", "notes", "--drop", "letters@7") == "lengths@7: 2 vectors\n"
        assert found_and_reason(north, "aa") == ([1, 2], None)


@pytest.mark.slow
def test_follow_keeps_up_and_outlasts_outages(prepared, owner, admin, commands, embedder):
    prepared(["aaaa"])
    embedder.embed = failure("unavailable")
    with running(commands, "embed", "notes", "--follow", "--interval", 1) as process:
        assert b"embedder failed" in process.stderr.readline()
        embedder.embed = vectors
        wait_until(lambda: wrong_vectors(owner) == [])
        with owner.transaction():  # It commits after the follower has looked past it.
            owner.execute("INSERT INTO notes VALUES (2, 'bb')")
            admin.execute("UPDATE notes SET body = 'c' WHERE id = 1")
            wait_until(lambda: wrong_vectors(admin) == [])
        wait_until(lambda: wrong_vectors(owner) == [])
        others = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'owner' AND pid <> %s"
        assert column(
            admin, f"{others} AND datname = current_database()", owner.info.backend_pid
        ) == [True]
        owner.execute("UPDATE notes SET body = 'abc'")
        wait_until(lambda: wrong_vectors(owner) == [])
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.communicate()[1]


class Stop(Exception):
    pass


@pytest.fixture
def follow_for(commands, monkeypatch):
    """Runs `embed --follow` on a clock that only its pauses move, and gives those pauses."""

    def follow(seconds, *options, at_each_pause=lambda: None):
        pauses = []

        def sleep(pause):
            at_each_pause()
            pauses.append(pause)
            if sum(pauses) > seconds:
                raise Stop

        monkeypatch.setattr(
            import_module("pgcontext_rerank.cli.follower"),
            "time",
            SimpleNamespace(monotonic=lambda: 1 + sum(pauses), sleep=sleep),
        )
        with pytest.raises(Stop):
            commands.run("embed", "notes", "--follow", *options)
        return pauses

    return follow


@pytest.mark.slow
def test_follow_tries_a_failing_chunk_less_and_less_often(prepared, owner, embedder, follow_for):
    prepared([SENTINEL])
    embedder.embed = lambda request: (failure("crash") if SENTINEL in str(request) else vectors)(
        request
    )
    keys = iter(range(2, 9))
    follow_for(
        1000,
        at_each_pause=lambda: owner.execute(
            "INSERT INTO notes SELECT %s, 'a' ON CONFLICT DO NOTHING", [next(keys, 1)]
        ),
    )
    assert wrong_vectors(owner) == [1] and embedder.embedded.count(SENTINEL) == 5


def test_idle_follow_asks_little_and_can_let_a_host_sleep(prepared, admin, follow_for):
    prepared(["a"])
    assert follow_for(40) == [1, 2, 4, 8, 10, 10, 10]
    count = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND usename = 'owner'"
    before, seen = wait_until(lambda: one(admin, count) == 1), []

    def count_connections():
        admin.execute("SELECT pg_current_xact_id()")  # Writes elsewhere must not wake it.
        seen.append(wait_until(lambda: one(admin, count) == before + (len(seen) < 6)))

    # This ends before a periodic full scan is due, which would start the pauses again.
    pauses = follow_for(400, "--interval", 120, at_each_pause=count_connections)
    assert pauses == [1, 2, 4, 8, 16, 32, 64, 120, 120, 120]


def test_without_an_index_it_names_the_command_to_run(owner, commands, embedder):
    make_notes(owner, ["aaaa"])
    owner.execute("ALTER TABLE notes ADD own real[] DEFAULT '{1, 0, 0, 1}'")
    create(owner, vector_column="own", embedder="e")
    assert "init public.notes --text body --apply" in commands.run(
        "embed", "notes", "--follow", exit_code=1
    )
    assert found(owner, "a") == [1] and "FAIL" not in commands.run("doctor")
