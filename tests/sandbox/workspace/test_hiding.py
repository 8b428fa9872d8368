"""A hidden file stays hidden, however the rule or the file is named."""

import pytest

from fumehood import FileError, Policy, PolicyError
from tests.sandbox.workspace.projects import sh, write

either_way = pytest.mark.parametrize("review", [False, True])
_ESCAPED = "\udcc3\udca9"  # The bytes of "é".


def assert_hidden(box, path):
    with pytest.raises(FileError):
        box.get_file(path)
    assert "canary" not in sh(box, f"cat {path} || true").stdout


@either_way
def test_a_rule_may_spell_a_name_as_escaped_bytes(native, project, review):
    write(project, {"é": "canary"})
    assert_hidden(native(workspace=project, hide=[_ESCAPED], review=review), "é")


def test_escaped_bytes_put_no_secret_or_policy_file_in_a_mount(tmp_path):
    write(tmp_path, {"é/key": "canary", "é/policy.toml": 'mounts = [".:/data:rw"]'})
    secret = {"hosts": ["example.com"], "from_file": f"{tmp_path}/{_ESCAPED}/key"}
    with pytest.raises(PolicyError, match="/key"):
        Policy(mounts=[f"{tmp_path}/é:/data"], allow_hosts=["example.com"], secrets={"K": secret})
    with pytest.raises(PolicyError, match="the policy file"):
        Policy.load(f"{tmp_path}/{_ESCAPED}/policy.toml")


def test_the_policy_file_is_protected_in_each_spelling(project):
    write(project, {"é.toml": 'workspace = "."'})
    assert Policy.load(f"{project}/{_ESCAPED}.toml") == Policy.load(project / "é.toml")
