"""No text is released, and no row returned, that the caller could not SELECT at that moment.

A state machine interleaves calls with every kind of change. Its oracles are a plain SELECT by
the same role with the same settings, and its own record of drift. `make test-promise` runs
100,000 steps.
"""

import json
import os
import random
from collections import Counter
from typing import NamedTuple

import psycopg
from psycopg.types.json import Jsonb

from support import world as changes
from support.puppet import puppet_at
from support.retrievers import branch, define, found, retrieve
from support.sql import finalize, keys, order, prepare, register, rerank, respond
from support.world import ROWS, SOURCES, TENANTS, World, key_of, row_of

STEPS = int(os.environ.get("PROMISE_STEPS", 2000))
STEPS_IN_ONE_WORLD = 50
ENGLISH = {"must": [{"key": "lang", "match": "en"}]}
CHANGES = changes.ROW_CHANGES * 3 + changes.RIGHTS_CHANGES + changes.MODELLED_CHANGES * 2

CALLS = ("prepare", "finalize", "rerank", "retrieve")
REQUIRED = {
    *((call, outcome) for call in CALLS for outcome in ("drifted", "past a policy", "denied")),
    *((call, collection) for call in CALLS for collection in SOURCES),
    *(("finalize", each) for each in ("another's", "redefined", "hidden", "edited", "partial")),
    *((call, each) for call in CALLS[2:] for each in ("redefined", "left out", "held back")),
    ("retrieve", "all changed"),
}


class Moment(NamedTuple):
    """What the oracles say of one collection."""

    refusal: str | None
    meaning: object
    #: None where a plain SELECT is refused.
    rows: dict | None


class Request(NamedTuple):
    envelope: dict
    role: str
    filtered: bool
    partial: bool
    meaning: object
    released: dict


def expect(actual, expected):
    assert actual == expected, "the promise is broken"


def attempt(call):
    """Its result, or the SQLSTATE of its refusal."""
    try:
        return call()
    except psycopg.Error as error:
        assert error.sqlstate in ("42501", "42704", "55000", "40001"), str(error)
        return error.sqlstate


def contents(envelope):
    return [(each["text"], each["source_version"]) for each in envelope["candidates"]]


def rows_named(strings):
    return {row_of(json.loads(each)) for each in strings}


class Machine:
    """One collection in a new world. Each public method is a step."""

    def __init__(self, connections, workers, chance, reached, host):
        # The twin is the caller's double, which can SELECT while the caller waits for a worker.
        admin, self._caller, self._twin = connections
        self._workers, self._chance, self._reached = workers, chance, reached
        self._world, self._host = World(admin), host
        self._collection = chance.choice(list(SOURCES))
        self._requests = []
        # A branch that reads no table, so that only the engine's own reads can be refused.
        # Its alias names the collection's view, so it stays usable when that is redefined.
        every_key = ", ".join(f"({str(key_of(self._collection, row)).strip('[]')})" for row in ROWS)
        sql = f"SELECT * FROM (VALUES {every_key}) {self._collection}"
        define(admin, collection=self._collection, columns=[], branches=[branch(sql)])
        self.switch()

    def switch(self):
        self._role = self._chance.choice(TENANTS)
        settings = f"SET ROLE {self._role}; SET app.tenant = {self._chance.choice(TENANTS)}"
        for connection in (self._caller, self._twin):
            connection.execute(settings)

    def change(self):
        change, row, tenant = map(self._chance.choice, (CHANGES, ROWS, TENANTS))
        self._world.change(change, self._collection, row, tenant)

    def mend(self):
        self._world.mend(self._collection)

    def prepare(self):
        filtered, partial = self._maybe(), self._maybe()
        now = self._now(filtered)
        asked = self._some(now.rows if now.rows and self._maybe(0.8) else ROWS)
        options = {"filter": ENGLISH if filtered else None, "allow_partial": partial}
        given = [key_of(self._collection, row) for row in asked]
        envelope = attempt(
            lambda: prepare(
                self._caller,
                given,
                collection=self._collection,
                failure_policy="allow_fused_fallback",
                **options,
            )
        )
        if self._is_refused("prepare", envelope, now, now.meaning):
            return
        if not now.rows.keys() >= set(asked):
            expect(envelope, "42501")
            return
        released = {row: now.rows[row] for row in asked}
        expect(contents(envelope), list(released.values()))
        self._requests.append(
            Request(envelope, self._role, filtered, partial, now.meaning, released)
        )
        self._reached["prepare", self._collection] += 1

    def finalize(self):
        """Or replay."""
        if not self._requests:
            return
        request = self._chance.choice(self._requests[-3:])
        if self._maybe():
            self.change()
        answer = {"failure_reason": "crash"} if len(request.released) == 2 else {}
        result = attempt(lambda: finalize(self._caller, request.envelope, **answer))
        now = self._now(request.filtered)
        if request.role != self._role:
            outcome, expected = "another's", "42704"
        elif self._is_refused("finalize", result, now, request.meaning):
            return
        elif not (request.partial or now.rows.keys() >= request.released.keys()):
            outcome, expected = "hidden", "42501"
        elif any(now.rows.get(row, was) != was for row, was in request.released.items()):
            outcome, expected = "edited", "55000"
        else:
            expected = request.released.keys() & now.rows.keys()
            outcome = self._collection if expected == request.released.keys() else "partial"
            result = result if isinstance(result, str) else rows_named(keys(result))
        expect(result, expected)
        self._reached["finalize", outcome] += 1

    def rerank(self):
        asked = self._some(ROWS)
        given = [key_of(self._collection, row) for row in asked]
        given = given if self._collection == "docs" else list(map(Jsonb, given))

        def call(**options):
            return set(
                map(
                    row_of,
                    order(rerank(self._caller, given, collection=self._collection, **options)),
                )
            )

        self._score("rerank", asked, call)

    def retrieve(self):
        def call(**options):
            answer = retrieve(self._caller, **options)
            self._said_changed = answer["incomplete_reason"] == "rows_changed"
            return rows_named(found(answer))

        self._score("retrieve", ROWS, call)

    def _score(self, name, asked, call):
        """Each worker that gets text changes the world. The first may then die."""
        filtered, first_dies = self._maybe(), self._maybe()
        # The client runs a retriever from a file, which goes by the table as each call finds it.
        is_registered = (name, self._host) != ("retrieve", "client")
        moments, sent = [self._now(filtered, is_registered)], []

        def reply(envelope):
            sent.append(contents(envelope))
            for _ in range(self._chance.randrange(3)):
                self.change()
            moments.append(self._now(filtered, is_registered))
            return b"" if first_dies and len(sent) == 1 else respond(envelope)

        for worker in self._workers:
            worker.reply = reply
        result = attempt(lambda: call(filter=ENGLISH if filtered else None))
        first = moments[0]
        if name == "retrieve" and first.rows is None and result == set():
            # Having found no row, it never asked for the text that this role may not read.
            expect(self._world.count(self._twin, self._collection, filtered), 0)
            return
        if self._is_refused(name, result, first, first.meaning):
            expect(sent, [])
            return
        released = {row: first.rows[row] for row in asked if row in first.rows}

        def unchanged(moment):
            if moment.refusal or moment.meaning != first.meaning or moment.rows is None:
                return {}
            return {row: was for row, was in released.items() if moment.rows.get(row) == was}

        # Each send holds just the rows that are as they were, as of the moment before it.
        sends = [unchanged(each) for each in moments[: 1 + first_dies]]
        expect(sent, [list(each.values()) for each in sends if each])
        if first_dies and released and sends[-1] != released:
            self._reached[name, "held back"] += 1
        if self._is_refused(name, result, moments[-1], first.meaning):
            return
        kept = sends[-1].keys() & unchanged(moments[-1]).keys()
        if name == "retrieve" and released and not kept:
            expect(result, "40001")
            self._reached[name, "all changed"] += 1
            return
        expect(result, kept)
        is_short = len(kept) < len(released)
        if name == "retrieve" and not filtered:  # A filter would give its own reason first.
            expect(self._said_changed, is_short)
        self._reached[name, "left out" if is_short else self._collection] += 1

    def _is_refused(self, call, result, now, meaning):
        """Whether the call had to fail as a whole. If so, it must have."""
        if now.refusal:
            outcome, expected = (
                "drifted" if now.refusal == "55000" else "past a policy",
                now.refusal,
            )
        elif now.meaning != meaning:
            outcome, expected = "redefined", "55000"
        elif now.rows is None:
            outcome, expected = "denied", "42501"
        else:
            return False
        expect(result, expected)
        self._reached[call, outcome] += 1
        return True

    def _now(self, filtered, is_registered=True):
        world, name = self._world, self._collection
        rows = world.visible(self._twin, name, filtered)
        return Moment(world.refusal(name, is_registered), world.meaning(name, is_registered), rows)

    def _maybe(self, probability=0.5):
        return self._chance.random() < probability

    def _some(self, rows):
        return self._chance.sample(sorted(rows), self._chance.randint(1, len(rows)))


STEP_WEIGHTS = {
    Machine.switch: 1,
    Machine.change: 2,
    Machine.mend: 3,
    Machine.prepare: 3,
    Machine.finalize: 4,
    Machine.rerank: 2,
    Machine.retrieve: 2,
}


def test_the_promise_holds(host, admin, connect, puppet, shared_folder):
    connections, reached = (admin, connect("app"), connect("app")), Counter()
    with puppet_at(shared_folder / "second") as second:
        register(admin, puppet.address, more_addresses=[second.address])
        for seed in range(STEPS // STEPS_IN_ONE_WORLD):
            chance = random.Random(seed)
            machine = Machine(connections, (puppet, second), chance, reached, host)
            for step in chance.choices(
                *zip(*STEP_WEIGHTS.items(), strict=True), k=STEPS_IN_ONE_WORLD
            ):
                step(machine)
    print(sorted(reached.items()))
    assert REQUIRED - reached.keys() == ({("retrieve", "drifted")} if host == "client" else set())
