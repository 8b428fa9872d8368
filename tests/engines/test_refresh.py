"""`fumehood refresh`, against a loopback stand-in for GitHub's API and OSV's."""

import datetime
import http.server
import json
import shutil
import threading
import time
from pathlib import Path

import pytest

from fumehood._base.errors import FumehoodError
from fumehood.cli import main
from fumehood.cli import refresh as command
from fumehood.engines.catalog import ENGINES
from fumehood.engines.dates import today
from fumehood.engines.lookup import assess
from fumehood.engines.store import load_shipped

RUNC = "/repos/opencontainers/runc"
TAGS = f"{RUNC}/git/matching-refs/tags"
ADVISORIES = f"{RUNC}/security-advisories?per_page=100"
NEW = "GHSA-aaaa-bbbb-cccc"


def tag(name, kind="commit", sha="a" * 40):
    return {"ref": f"refs/tags/{name}", "object": {"type": kind, "sha": sha}}


def advisory(name=NEW, versions=">= 1.5.0, < 1.5.2", **fields):
    package = {"ecosystem": "go", "name": "github.com/opencontainers/runc"}
    return {
        "ghsa_id": name,
        "cve_id": None,
        "html_url": f"https://example.org/{name}",
        "summary": "A flaw.",
        "state": "published",
        "published_at": "2026-09-01T10:00:00Z",
        "withdrawn_at": None,
        "cvss": {"vector_string": None, "score": 0},
        "vulnerabilities": [
            {"package": package, "vulnerable_version_range": versions, "patched_versions": "1.5.2"}
        ],
        **fields,
    }


def osv_record(name="GO-2026-9", events=({"fixed": "1.5.2"}, {"introduced": "1.5.1"}), **fields):
    package = {"ecosystem": "Go", "name": "github.com/opencontainers/runc"}
    affected = [{"package": package, "ranges": [{"type": "SEMVER", "events": events}]}]
    return {
        "id": name,
        "modified": "2026-09-02T00:00:00.123456789Z",
        "affected": affected,
        **fields,
    }


class Upstream(http.server.BaseHTTPRequestHandler):
    """Answers from `server.routes`: a body, a (status, headers, body), or an iterator of them."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, self.headers))
        page = json.loads(body).get("page_token", "") if body else ""
        answer = self.server.routes.get(self.path + page, (404, {}, {}))
        answer = next(answer) if hasattr(answer, "__next__") else answer
        status, headers, content = answer if isinstance(answer, tuple) else (200, {}, answer)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content if isinstance(content, bytes) else json.dumps(content).encode())

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Upstream) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.requests, server.waits = [], []
        server.cache = tmp_path / "cache/engines/runc.json"
        server.routes = {
            TAGS: [tag("v1.5.1"), tag("v1.5.2", "tag", "b" * 40), tag("v1.6.0-rc.1"), tag("dev")],
            f"{RUNC}/git/tags/{'b' * 40}": {
                "tagger": {"date": "2026-09-01T09:00:00Z"},
                "object": {"sha": "c" * 40},
            },
            f"{RUNC}/git/commits/{'a' * 40}": {"committer": {"date": "2026-09-05T09:00:00Z"}},
            ADVISORIES: [advisory()],
            "/v1/query": {},
        }
        for name in ("FUMEHOOD_GITHUB_API", "FUMEHOOD_OSV_API"):
            monkeypatch.setenv(name, server.url)
        monkeypatch.setenv("FUMEHOOD_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setenv("GITHUB_TOKEN", "")
        monkeypatch.setenv("GH_TOKEN", "")
        monkeypatch.setattr(command, "_wait", server.waits.append)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def refresh():
    return main(["refresh", "runc"])


def statuses(version="1.5.1", **options):
    return {a.id: a.status for a in assess("runc", version, **options).advisories}


def test_merges_releases_and_advisories(upstream, capsys):
    assert refresh() == 0
    assert "new releases: 2, new advisories: 1" in capsys.readouterr().out
    build = assess("runc", "1.5.1")
    assert (build.latest, build.releases_behind, build.data_date) == ("1.5.2", 1, today())
    (found,) = build.advisories
    assert (found.id, found.advisory_class, found.fixed_in) == (NEW, "unclassified", "1.5.2")
    assert found.cvss is None
    assert "CVE-2024-21626" in statuses("1.1.5")
    assert statuses(as_of=datetime.date(2026, 8, 31)) == {}
    assert refresh() == 0
    assert "new releases: 0, new advisories: 0" in capsys.readouterr().out


def test_follows_pages_and_a_moved_repository(upstream, monkeypatch):
    monkeypatch.setattr("fumehood.engines.feeds.github.MOST_PAGES", 2)  # Exactly enough.
    upstream.routes |= {
        ADVISORIES: (301, {"Location": f"{upstream.url}/moved"}, {}),
        "/moved": (200, {"Link": f'<{upstream.url}/after>; rel="next"'}, [advisory()]),
        "/after": [advisory("GHSA-2"), advisory("GHSA-3", state="draft", published_at=None)],
        "/v1/query": {"next_page_token": "2"},
        "/v1/query2": {"vulns": [osv_record()]},
    }
    assert refresh() == 0
    assert statuses().keys() == {NEW, "GHSA-2", "GO-2026-9"}
    assert "GO-2026-9" not in statuses("1.5.0")


def test_one_flaw_under_many_ids_keeps_its_class(upstream):
    upstream.routes[ADVISORIES] = [advisory("GHSA-xr7r-f8xq-vfvv")]
    upstream.routes["/v1/query"] = {"vulns": [osv_record(aliases=["CVE-2024-21626"])]}
    assert refresh() == 0
    (found,) = assess("runc", "1.5.1").advisories
    assert (found.id, found.advisory_class) == ("CVE-2024-21626", "escape")


def test_an_unreadable_range_is_unverified(upstream):
    upstream.routes[ADVISORIES] = [advisory(versions="the last few")]
    assert refresh() == 0
    assert statuses() == {NEW: "unverified"}
    assert statuses("1.6.0-rc.1") == {}


def test_withdrawn_records(upstream):
    upstream.routes["/v1/query"] = {"vulns": [osv_record()]}
    assert refresh() == 0
    gone = {"state": "withdrawn", "withdrawn_at": "2026-09-10T00:00:00Z"}
    upstream.routes |= {
        ADVISORIES: [
            advisory(**gone),
            advisory("GHSA-xr7r-f8xq-vfvv", **gone),
            advisory("GHSA-duplicate", cve_id="CVE-2025-31133", **gone),
        ],
        "/v1/query": {},
        "/v1/vulns/GO-2026-9": osv_record(withdrawn="2026-09-10T00:00:00Z"),
    }
    assert refresh() == 0
    assert statuses() == {}
    assert statuses(as_of=datetime.date(2026, 9, 9)).keys() == {NEW, "GO-2026-9"}
    assert "CVE-2024-21626" not in statuses("1.1.5")
    assert "CVE-2025-31133" in statuses("1.1.5")


def test_a_record_that_only_vanishes_is_kept(upstream):
    assert refresh() == 0
    upstream.routes[ADVISORIES] = [advisory("GHSA-2")]
    assert refresh() == 0
    assert NEW in statuses()


def shipped_items(engine, **fields):
    """The engine's known advisories, as GitHub would list them."""
    records = load_shipped(ENGINES[engine]).advisories
    return [advisory(f"GHSA-{r.id}", "< 0.0.1", cve_id=r.id, **fields) for r in records]


@pytest.mark.parametrize(
    ("known", "new", "closes"),
    [(slice(None), 1, True), (slice(None), 0, False), (slice(12), 1, False), (slice(0), 1, False)],
)
def test_only_a_whole_reply_with_something_new_closes_a_gap(upstream, known, new, closes):
    deno = "/repos/denoland/deno"
    upstream.routes[f"{deno}/git/matching-refs/tags"] = [tag("v2.9.5")]
    items = shipped_items("deno")[known] + [advisory()] * new
    upstream.routes[f"{deno}/security-advisories?per_page=100"] = items
    assert main(["refresh", "deno"]) == 0
    assert bool(assess("deno", "2.9.5").not_known) != closes


@pytest.mark.parametrize(
    ("new", "fields", "closes"),
    [
        (["CVE-2026-88264", "CVE-2026-88265"], {}, True),
        (["CVE-2026-88264"], {}, False),
        (["CVE-2026-88264", "CVE-2026-88265"], {"published_at": "2022-01-01T00:00:00Z"}, False),
        (["CVE-2026-88264", "CVE-2026-88265"], {"withdrawn_at": "2026-09-02T00:00:00Z"}, False),
    ],
)
def test_a_gap_closes_only_with_what_it_lacked(upstream, new, fields, closes):
    add_crun(upstream)
    upstream.routes["/repos/containers/crun/security-advisories?per_page=100"] += [
        advisory(f"GHSA-{name}", cve_id=name, **fields) for name in new
    ]
    assert main(["refresh", "crun"]) == 0
    assert bool(assess("crun", "1.29.1").not_known) != closes


def test_a_stale_list_of_tags_is_refused(upstream, capsys):
    upstream.routes[TAGS] = [tag("v1.1.5")]
    assert refresh() == 2
    assert "implausible" in capsys.readouterr().err
    assert not upstream.cache.exists()


def test_a_short_reply_after_a_whole_one_is_no_all_clear(upstream):
    upstream.routes[ADVISORIES] = [*shipped_items("runc"), advisory()]
    assert refresh() == 0
    assert assess("runc", "1.5.2").standing == "none-known"
    upstream.routes[ADVISORIES] = [advisory()]
    assert refresh() == 0
    assert "did not list 9 known" in assess("runc", "1.5.2").not_known[0]


def test_a_reply_that_withdraws_most_advisories_is_refused(upstream, capsys):
    gone = {"state": "withdrawn", "withdrawn_at": "2026-09-10T00:00:00Z"}
    upstream.routes[ADVISORIES] = [
        i | {"ghsa_id": i["cve_id"]} for i in shipped_items("runc", **gone)
    ]
    assert refresh() == 2
    assert "implausible" in capsys.readouterr().err
    assert "CVE-2024-21626" in statuses("1.1.5")


def add_crun(upstream):
    crun = "/repos/containers/crun"
    upstream.routes[f"{crun}/git/matching-refs/tags"] = [tag("1.29.1")]
    upstream.routes[f"{crun}/security-advisories?per_page=100"] = shipped_items("crun")


def test_progress_is_kept_under_a_rate_limit(upstream, capsys):
    add_crun(upstream)
    upstream.routes[TAGS] = [tag(f"v1.7.{number}") for number in range(9)]
    upstream.routes[ADVISORIES] = [advisory(versions="unreadable")]
    commit = f"{RUNC}/git/commits/{'a' * 40}"
    hour = [upstream.routes[commit]] * 5 + [(429, {"Retry-After": "3000"}, {})]
    upstream.routes[commit] = iter(hour)
    assert main(["refresh", "runc", "crun"]) == 2
    assert "Tags left for the next run: 4" in capsys.readouterr().out
    assert assess("crun", "1.29.1").data_date == today()
    halfway = assess("runc", "1.7.0")
    assert (halfway.latest, [a.id for a in halfway.advisories]) == ("1.7.8", [NEW])
    assert halfway.data_date == load_shipped(ENGINES["runc"]).releases_date
    upstream.routes[commit] = iter(hour)
    assert main(["refresh", "runc", "crun"]) == 0
    done = assess("runc", "1.7.0")
    assert (done.releases_behind, done.advisories, done.data_date) == (8, [], today())


def test_an_engine_that_needs_no_osv_is_refreshed_without_it(upstream):
    add_crun(upstream)
    upstream.routes["/v1/query"] = (429, {"Retry-After": "3000"}, {})
    assert main(["refresh", "runc", "crun"]) == 2
    assert assess("crun", "1.29.1").data_date == today()


def test_the_token_goes_to_github_only(upstream, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "canary")
    assert refresh() == 0
    for path, headers in upstream.requests:
        assert headers["Authorization"] == (None if path == "/v1/query" else "Bearer canary")
    assert "canary" not in upstream.cache.read_text()


def test_a_link_to_another_host_is_not_followed(upstream):
    elsewhere = upstream.url.replace("127.0.0.1", "localhost")
    upstream.routes[ADVISORIES] = (200, {"Link": f'<{elsewhere}/after>; rel="next"'}, [])
    upstream.routes["/after"] = []
    assert refresh() == 2
    assert "/after" not in dict(upstream.requests)


def test_waits_out_a_short_limit_and_a_hiccup(upstream):
    answers = [(429, {"Retry-After": "7"}, {}), (502, {}, {}), [advisory()]]
    upstream.routes[ADVISORIES] = iter(answers)
    assert refresh() == 0
    assert upstream.waits == [7, 2]


def test_stops_at_a_long_limit(upstream, capsys):
    headers = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(int(time.time()) + 3000)}
    upstream.routes[TAGS] = (403, headers, {})
    assert main(["refresh", "runc", "crun"]) == 2
    error = capsys.readouterr().err
    assert "GITHUB_TOKEN" in error
    assert "kept for: runc, crun" in error
    assert (len(upstream.requests), upstream.waits) == (1, [])


@pytest.mark.parametrize(
    ("route", "answer", "message"),
    [
        (TAGS, [], "no release tag"),
        (TAGS, (401, {}, {}), "refused the token"),
        (ADVISORIES, (500, {}, {}), "answered 500"),
        (ADVISORIES, b'[{"ghsa_id": "GHSA-', "not JSON"),
        (ADVISORIES, {}, "not a list"),
        (ADVISORIES, [], "implausible"),
        (ADVISORIES, [advisory(state="draft")], "implausible"),
        (ADVISORIES, [advisory(published_at="soon")], "not as its API describes"),
        (ADVISORIES, [advisory(summary="\ud800")], "not as its API describes"),
        (ADVISORIES, (200, {"Content-Length": "99"}, b"[]"), "cannot reach"),
        (ADVISORIES, (302, {"Location": ADVISORIES}, {}), "answered 302"),
        ("/v1/query", [None], "not as its API describes"),
    ],
)
def test_a_failure_leaves_the_old_data_whole(upstream, capsys, route, answer, message):
    assert refresh() == 0
    before = upstream.cache.read_bytes()
    upstream.routes[TAGS].append(tag("v1.7.0"))
    upstream.routes[route] = answer
    assert refresh() == 2
    assert message in capsys.readouterr().err
    assert upstream.cache.read_bytes() == before


def test_gvisors_advisories_keep_their_date(upstream):
    upstream.routes["/repos/google/gvisor/git/matching-refs/tags"] = [tag("release-20260817.0")]
    assert main(["refresh", "gvisor"]) == 0
    assert str(assess("gvisor", "20260817.0").data_date) == "2026-08-22"


def test_a_damaged_cache_is_an_error_that_a_refresh_mends(upstream):
    assert refresh() == 0
    upstream.cache.write_text("{")
    with pytest.raises(FumehoodError, match="fumehood refresh runc"):
        statuses()
    assert refresh() == 0
    assert NEW in statuses()


def test_a_frozen_cache_still_reads(upstream):
    assert refresh() == 0
    shutil.copy(Path(__file__).parent / "frozen/cache-1.json", upstream.cache)
    assert statuses() == {"GHSA-0000-0000-0000": "open"}
    assert str(assess("runc", "1.5.1").data_date) == "2026-09-30"


def test_nothing_else_asks_the_feeds(upstream, tmp_path):
    (tmp_path / "Dockerfile").write_text("ARG RUNC_VERSION=9.0.0\n")
    assert main(["engine", "runc", "9.0.0"]) == main(["pins", str(tmp_path)]) == 0
    assert upstream.requests == []
