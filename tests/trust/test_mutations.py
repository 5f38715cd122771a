"""Remove each recheck in turn, and see the test that guards it fail."""

import shutil
import subprocess
import sys

import pytest

from tools.cluster import ROOT

ENGINE, EXTENSION = "engine/pgcontext_engine", "extension/pgcontext_extension"
READ = "        rows = dict(zip(keys, reader.read(keys), strict=True))\n"
SWALLOW_DENIAL = f"""        try:
    {READ}        except Exception as error:
            if error.sqlstate != "42501":
                raise
            self.kept = list(released)
            return
"""
CHANGES = "tests/sql/test_finalize.py::test_change_fails_responses_fallbacks_and_replays"
WITHDRAWN = "tests/sql/test_finalize.py::test_withdrawn_row"
MALFORMED = "tests/sql/test_finalize.py::test_malformed_answers_leave_the_request_open"
PROMISE = "tests/trust/test_promise.py::test_the_promise_holds[extension]"
RECHECK = f"{ENGINE}/ranking/recheck.py"
COLLECTION = f"{ENGINE}/sources/collection.py"
# The file, what to replace in it, with what, and the test that must then fail.
MUTATIONS = {
    "visibility": (
        RECHECK,
        "self.hidden.append(each)",
        "self.kept.append(each)",
        f"{WITHDRAWN}[hidden-require_reranker]",
    ),
    "filter": (
        f"{EXTENSION}/detached/functions.py",
        "make_reader(binding, settings.filter_json,",
        "make_reader(binding, None,",
        f"{WITHDRAWN}[filtered-require_reranker]",
    ),
    "version": (RECHECK, "row.version == released.version", "True", f"{CHANGES}[version]"),
    "digest": (RECHECK, "row.digest == released.digest", "True", f"{CHANGES}[text]"),
    "metadata": (
        f"{EXTENSION}/detached/functions.py",
        "MetadataCheck(binding, kept).mismatches(reader, kept)",
        "[]",
        f"{CHANGES}[metadata]",
    ),
    "digest_of_an_indexed_text": (
        f"{ENGINE}/search/passage_reader.py",
        "if row and self._is_as_indexed(row)",
        "if row",
        "tests/index/test_triggers.py::test_an_edit_while_the_triggers_were_off_is_not_passed_off"
        "[extension-of the same size-long]",
    ),
    "bindings": (
        f"{EXTENSION}/detached/functions.py",
        "binding.fingerprint() != settings.binding_fingerprint",
        "False",
        f"{CHANGES}[source]",
    ),
    "bindings_in_one_call": (
        f"{ENGINE}/sources/binding.py",
        "rebound.fingerprint() != self.fingerprint()",
        "False",
        "tests/sql/test_rerank.py::test_drift_while_scoring_fails",
    ),
    "model_identity": (
        f"{ENGINE}/workers/frames.py",
        "response[field] != getattr(expected, field)",
        'field == "request_id" and response[field] != expected.request_id',
        MALFORMED,
    ),
    "request_owner": (
        f"{EXTENSION}/detached/requests.py",
        "id = $1 AND owner = $2",
        "id = $1 AND $2 > 0",
        "tests/sql/test_authority.py::test_a_request_belongs_to_the_role_that_prepared_it",
    ),
    # The state machine must find these by itself.
    "privilege": (RECHECK, READ, SWALLOW_DENIAL, PROMISE),
    "column_drift": (
        COLLECTION,
        "if change := self._column_change(",
        "if change := None and (",
        PROMISE,
    ),
    "view_drift": (COLLECTION, "return stored != live", "return False", PROMISE),
    "view_past_a_policy": (
        COLLECTION,
        ":= table.dependencies.rls_bypass_reason",
        ":= None",
        PROMISE,
    ),
    "later_send": (f"{ENGINE}/ranking/rerank.py", "recheck(fitting)", "fitting", PROMISE),
}
CLIENTS_PROMISE = PROMISE.replace("extension", "client")
ON_THE_CLIENT = {
    **dict.fromkeys(["privilege", "visibility", "version", "digest"], CLIENTS_PROMISE),
    **dict.fromkeys(["column_drift", "view_drift", "view_past_a_policy"], CLIENTS_PROMISE),
    "later_send": CLIENTS_PROMISE,
    "bindings_in_one_call": CLIENTS_PROMISE,
    "digest_of_an_indexed_text": MUTATIONS["digest_of_an_indexed_text"][3].replace(
        "extension", "client"
    ),
}
MUTATIONS |= {
    f"{name}-client": (*MUTATIONS[name][:3], guard) for name, guard in ON_THE_CLIENT.items()
}
# The call went through where it should have been refused. Any other failure proves nothing.
SIGNS = ("DID NOT RAISE", "finalized with a different answer", "the promise is broken")


@pytest.mark.slow
@pytest.mark.parametrize("name", MUTATIONS)
def test_removing_a_recheck_fails_a_test(tmp_path, name):
    file, old, new, guard = MUTATIONS[name]
    for folder in ("engine", "extension", "sql", "tests", "tools"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    path = tmp_path / file
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))
    command = [sys.executable, "-m", "pytest", "-qx", "--tb=line", guard]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and any(sign in done.stdout for sign in SIGNS), done.stdout
