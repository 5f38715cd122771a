"""Remove each recheck in turn, and see the test that guards it fail."""

import shutil
import subprocess
import sys

import pytest

from tools.cluster import ROOT

READ = "        rows = reader.read([candidate.key for candidate in candidates], columns=columns)\n"
SWALLOW_DENIAL = f"""        try:
    {READ}        except Exception as error:
            if error.sqlstate != "42501":
                raise
            self.kept = dict.fromkeys(candidates)
            return
"""
CHANGES = "tests/sql/test_finalize.py::test_change_fails_responses_fallbacks_and_replays"
WITHDRAWN = "tests/sql/test_finalize.py::test_withdrawn_row"
MALFORMED = "tests/sql/test_finalize.py::test_malformed_answers_leave_the_request_open"
# The module, what to replace in it, with what, and the test that must then fail.
MUTATIONS = {
    "privilege": ("core", READ, SWALLOW_DENIAL, f"{CHANGES}[privilege]"),
    "visibility": (
        "core",
        "self.hidden.append(candidate)",
        "self.kept[candidate] = {}",
        f"{WITHDRAWN}[hidden-require_reranker]",
    ),
    "filter": (
        "requests",
        '_reader(binding, state["filter"],',
        "_reader(binding, None,",
        f"{WITHDRAWN}[filtered-require_reranker]",
    ),
    "version": ("core", 'row["version"] == candidate.version', "True", f"{CHANGES}[version]"),
    "digest": ("core", 'row["digest"].hex() == candidate.digest', "True", f"{CHANGES}[text]"),
    "metadata": (
        "core",
        "(not candidate.metadata or _metadata_matches(candidate, row))",
        "True",
        f"{CHANGES}[metadata]",
    ),
    "bindings": ("requests", '.hex() != state["bindings"]', ".hex() is None", f"{CHANGES}[source]"),
    "bindings_in_one_call": (
        "binding",
        "current.frozen() != self.frozen()",
        "False",
        "tests/sql/test_rerank.py::test_drift_while_scoring_fails",
    ),
    "model_identity": (
        "answers",
        "response[field] != getattr(asked, field)",
        'field == "request_id" and response[field] != asked.request_id',
        MALFORMED,
    ),
    "request_owner": (
        "requests",
        "id = $1 AND owner = $2",
        "id = $1 AND $2 > 0",
        "tests/sql/test_authority.py::test_a_request_belongs_to_the_role_that_prepared_it",
    ),
}


@pytest.mark.parametrize("name", MUTATIONS)
def test_removing_a_recheck_fails_a_test(tmp_path, name):
    module, old, new, guard = MUTATIONS[name]
    for folder in ("extension", "sql", "tests", "tools"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    path = tmp_path / f"extension/pgcontext/{module}.py"
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-qx", guard], cwd=tmp_path, capture_output=True, text=True
    )
    # The call went through where it should have been refused. Any other failure proves nothing.
    assert "DID NOT RAISE" in done.stdout or "finalized with a different answer" in done.stdout, (
        done.stdout
    )
