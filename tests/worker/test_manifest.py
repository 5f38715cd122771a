import codecs
import json
import math

import jsonschema
import pytest

from pgcontext_worker import manifest as manifests
from pgcontext_worker.errors import BadManifest
from pgcontext_worker.supervisor import Supervisor
from support.sql import SENTINEL
from support.worker import run_worker
from tools import models
from tools.cluster import ROOT


def load(path):
    return Supervisor(manifests.load(path))


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("worker/*/schemas/*.json")))
def test_schemas_are_valid(name):
    jsonschema.Draft202012Validator.check_schema(manifests.schema(name))


def test_optional_keys_and_encodings(tmp_path):
    path = models.fixture(
        tmp_path,
        supported_platforms=[manifests.current_platform()],
        license_spdx="Apache-2.0",
        license_url="https://www.apache.org/licenses/LICENSE-2.0",
        distribution="operator_provided_only",
        max_candidates=64.0,
    )
    text = path.read_text().replace("\n", "\r\n")
    for content in (codecs.BOM_UTF8 + text.encode(), text.encode("utf-16")):
        path.write_bytes(content)
        assert load(path).identity == load(tmp_path).identity == ("fixture", 7)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"colour": SENTINEL}, "colour"),
        ({"adapter": SENTINEL}, "adapter"),
        ({"max_candidates": SENTINEL}, "max_candidates"),
        ({"max_query_tokens": 0}, "max_query_tokens"),
        ({"schema_version": 2}, "schema_version"),
        ({"max_retries": math.nan}, "NaN"),
        ({"artifact_bytes": 41}, "41 bytes"),
        ({"artifact_sha256": "0" * 64}, "SHA-256"),
        ({"artifact_path": "missing.bin"}, "missing.bin"),
        ({"artifact_path": "../weights.bin"}, "artifact_path"),
        ({"artifact_path": "/dev/zero"}, "artifact_path"),
        ({"supported_platforms": ["plan9-mips"]}, "supported_platforms"),
        ({"weights": (0, 0, 0, 64.5)}, "weight"),
        ({"weights": (0, math.nan, 0, 0)}, "weight"),
    ],
)
def test_bad_manifest_names_its_cause(tmp_path, changes, cause):
    with pytest.raises(BadManifest, match=cause) as caught:
        load(models.fixture(tmp_path, **changes))
    assert SENTINEL not in str(caught.value)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not JSON"),
        (b"[]", "object"),
        (b'{"a": 1, "a": 2}', "twice"),
        (b"\xe9", "UTF-8"),
        (b" " * 2**21, "larger"),
    ],
    ids=["empty", "array", "twice", "latin1", "huge"],
)
def test_bad_file(manifest, content, cause):
    manifest.write_bytes(content)
    with pytest.raises(BadManifest, match=cause):
        load(manifest)


def test_changed_artifact_or_missing_manifest_is_exit_78(manifest):
    artifact = manifest.parent / json.loads(manifest.read_text())["artifact_path"]
    artifact.write_bytes(artifact.read_bytes()[:-1] + b"\x01")
    for path in (manifest, manifest.parent / "nope.json"):
        done = run_worker("score", "--manifest", path)
        assert done.returncode == 78 and b"Traceback" not in done.stderr
