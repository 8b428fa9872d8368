import os
import subprocess
import sys
from importlib.metadata import version

import pytest

pytest.importorskip("deepagents")
pytest.importorskip("langchain_tests")

from langchain_tests.integration_tests import SandboxIntegrationTests

from fumehood import Policy
from fumehood.integrations.deepagents import FumehoodSandbox

pytestmark = [
    pytest.mark.usefixtures("bubblewrap"),
    pytest.mark.anyio,
    pytest.mark.filterwarnings("ignore:Class-scoped fixtures"),
]

# langchain-tests 1.1.9 holds BaseSandbox to two contracts that deepagents 0.7 changed. Neither is
# ours to change back: a relative path from `glob` gets past an agent's deny rules.
LAST_OF_THE_OLD_CONTRACT = "0.6.12"
OUTDATED = {
    "test_write_existing_file_fails",
    *("test_glob", "test_glob_basic_pattern", "test_glob_with_directories"),
    *("test_glob_hidden_files_explicitly", "test_glob_with_character_class"),
    "test_glob_with_question_mark",
}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def _expect_outdated_tests_to_fail(request):
    mismatched = version("deepagents").startswith("0.7.") and version("langchain-tests") == "1.1.9"
    if mismatched and request.node.originalname in OUTDATED:
        reason = "it expects deepagents 0.6"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))


class TestUpstreamSuite(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls):
        with FumehoodSandbox() as backend:
            yield backend


@pytest.mark.registry
def test_the_whole_suite_passes_on_the_release_that_it_was_written_for(tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path]
    subprocess.run([*pip, f"deepagents=={LAST_OF_THE_OLD_CONTRACT}"], check=True)
    suite = [sys.executable, "-m", "pytest", "-q", f"{__file__}::TestUpstreamSuite"]
    offline = ["unshare", "--net"] if os.geteuid() == 0 else []
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run([*offline, *suite], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "xfailed" not in done.stdout
    assert "skipped" not in done.stdout


def test_write_overwrites_and_glob_gives_whole_paths():
    with FumehoodSandbox() as backend:
        for content in ("first", "second"):
            assert backend.write("/tmp/d/a.py", content).error is None
        assert backend.execute("cat d/a.py").output == "second"
        assert [each["path"] for each in backend.glob("?.py", "/tmp/d").matches] == ["/tmp/d/a.py"]


def test_a_limit_is_reported_and_the_backend_goes_on():
    with FumehoodSandbox(Policy(output="1K")) as backend:
        late = backend.execute("echo a; echo b >&2; touch kept; sleep 600", timeout=3)
        assert (late.exit_code, late.output.splitlines()[:2]) == (124, ["a", "b"])
        assert "timeout" in late.output
        assert backend.execute("yes").truncated
        assert backend.execute("ls; cat\n# " + "long " * 100_000).output == "kept\n"
        assert backend.upload_files([("/usr/new", b"")])[0].error == "permission_denied"


def test_the_example(example):
    assert example("deepagents_agent.py") == "42\n"
