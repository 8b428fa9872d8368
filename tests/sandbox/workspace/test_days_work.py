"""An ordinary user installs a project from a private mirror, tests, commits and serves it."""

import base64
import io
import json
import shutil
import ssl
import subprocess
import tarfile
import zipfile

import pytest
import trustme

from tests.sandbox.servers import web_server

TOKEN = "canary-7f3a91c0e2d4b6a8"
WHEEL = "greeting-1-py3-none-any.whl"

# What installs and tests each project, its server, and a link that installing makes.
PYTHON = {
    "work": """python -m venv --without-pip .venv
PYTHONPATH=/libraries .venv/bin/python -m pip install -q -i "https://me:$TOKEN@$MIRROR/" greeting
.venv/bin/python -c 'import greeting; open("page", "w").write(greeting.WORD)'""",
    "serve": [".venv/bin/python", "-m", "http.server", "8000"],
    "link": ".venv/bin/python",
}
NODE = {
    "work": """echo '{"scripts": {"test": "greet > page"}}' > package.json
npm install --no-audit --fetch-retries 0 --registry "https://$MIRROR/npm/" \
    "--//$MIRROR/npm/:_authToken=$TOKEN" @team/greeting
npm test""",
    "serve": [
        *("node", "-e"),
        "http.createServer((_, r) => r.end(fs.readFileSync('page'))).listen(8000, _ => "
        "console.log('Serving'))",
    ],
    "link": "node_modules/.bin/greet",
}
DAY = """
import urllib.request
steps, settings = json.loads(os.environ["DAY"])
with Sandbox(Policy(**settings), tier="native") as box:
    worked = box.exec(["sh", "-ec", steps["work"] + "; git add page; git commit -qm Greet"])
    assert worked.ok, (worked.stderr, worked.reason)
    server = box.start(steps["serve"])
    assert server.read(timeout=None).startswith(b"Serving")
    page = urllib.request.urlopen(f"http://127.0.0.1:{box.expose(8000)}/page").read()
    server.kill()
    early = os.path.exists("project/page")
    if settings["review"]:
        box.apply()
report([page.decode(), early])
"""


def wheel():
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as files:
        files.writestr("greeting.py", "WORD = 'hello'")
        about = "greeting-1.dist-info"
        files.writestr(f"{about}/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1")
        files.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        files.writestr(f"{about}/RECORD", "")
    return packed.getvalue()


def tarball(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


@pytest.fixture
def mirror(ordinary_user):
    """Known by its address alone. It serves both kinds of package, to whoever has the token."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    trusted = ordinary_user.write("authority.pem", authority.cert_pem.bytes().decode())
    ordinary_user.env |= {"SSL_CERT_FILE": str(trusted), "TOKEN": TOKEN}
    logins = (f"Bearer {TOKEN}", "Basic " + base64.b64encode(f"me:{TOKEN}".encode()).decode())
    with web_server(tls=context) as server:
        about = {"name": "@team/greeting", "version": "1.0.0", "bin": {"greet": "greet"}}
        release = about | {"dist": {"tarball": f"{server.url}/npm/greeting.tgz"}}
        files = {"package.json": json.dumps(about), "greet": "#!/bin/sh\nprintf hello"}
        pages = {
            "/greeting/": f'<a href="{WHEEL}">{WHEEL}</a>'.encode(),
            f"/greeting/{WHEEL}": wheel(),
            "/npm/@team%2fgreeting": json.dumps({"versions": {"1.0.0": release}}).encode(),
            "/npm/greeting.tgz": tarball(files),
        }

        def serve(request):
            if request.headers["Authorization"] in logins:
                request.reply(pages[request.path], **{"Content-Type": "text/html"})
            else:
                request.reply(status=401)

        server.routes["*"] = serve
        yield server


@pytest.mark.parametrize("review", [False, True], ids=["live", "review"])
@pytest.mark.parametrize("steps", [PYTHON, NODE], ids=["python", "node"])
def test_a_days_work(ordinary_user, mirror, steps, review):
    if steps is NODE and not shutil.which("npm", path="/usr/bin:/usr/local/bin"):
        pytest.skip("npm is not installed")
    user, project = ordinary_user, ordinary_user.folder / "project"
    libraries = pytest.importorskip("pip").__path__[0]
    user.run(["git", "init", project])
    settings = {
        "workspace": "project",
        "review": review,
        "allow_hosts": [
            {"host": mirror.host, "methods": "GET", "paths": ["/greeting/*", "/npm/*"]}
        ],
        "secrets": {"TOKEN": {"hosts": mirror.host}},
        "env": {"MIRROR": mirror.host},
        "mounts": f"{libraries}:/libraries/pip",  # Quicker than to install it in the venv.
    }
    page, seen_early = user.python(DAY, env={"DAY": json.dumps([steps, settings])})
    assert (page, seen_early) == ("hello", not review)
    assert user.run(["git", "-C", project, "show", "HEAD:page"]).stdout == "hello"
    assert (project / steps["link"]).is_symlink()
    assert subprocess.run(["grep", "-rq", TOKEN, project], check=False).returncode == 1
