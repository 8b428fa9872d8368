import os
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """No test reads or writes the cache of the person who runs it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FUMEHOOD_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def outside_data():
    """The folder that holds `corpora/` and `engine-facts/`."""
    folder = os.environ.get("FUMEHOOD_TEST_DATA")
    if not folder:
        pytest.skip("optional: set FUMEHOOD_TEST_DATA to the folder of outside test data")
    return Path(folder)


_LATER_LANES = ("alone", "registry")


def pytest_ignore_collect(collection_path, config):
    """Importing every test file is slow, so a small lane takes only the files that name it."""
    lane = config.option.markexpr.removesuffix(" and not registry")
    if lane in _LATER_LANES and collection_path.match("test_*.py"):
        return f"mark.{lane}" not in collection_path.read_text() or None
    return None


def pytest_make_parametrize_id(val, argname):
    """Bytes and dates stay out of a test's id, since the workers must all collect the same ids.

    Archives and compressed data hold the time at which they were made, and a date may be today's.
    """
    is_dated = isinstance(val, str) and re.search(r"\d{4}-\d\d-\d\d", val)
    return argname if isinstance(val, bytes) or is_dated else None


def pytest_itemcollected(item):
    for lane in _LATER_LANES:
        if item.get_closest_marker(lane) and f"mark.{lane}" not in item.path.read_text():
            raise pytest.UsageError(
                f"no lane would run {item.nodeid}: write mark.{lane} in its file"
            )


def _forbid_skip(report):
    """With FUMEHOOD_TEST_STRICT set, a missing engine or extra fails its tests."""
    if report.skipped and os.environ.get("FUMEHOOD_TEST_STRICT"):
        reason = str(report.longrepr[2] if isinstance(report.longrepr, tuple) else "")
        if not hasattr(report, "wasxfail") and "optional:" not in reason:
            report.outcome = "failed"
            report.longrepr = f"a strict run may not skip: {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))
