"""Real programs work unchanged where the broker ends TLS, and the server demands a secret."""

import base64
import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile
import zipfile

import pytest

VALUE = "canary-7f3a91c0e2d4b6a8"


@pytest.fixture
def shell(native, tls_server):
    """Runs a script in which $URL is the TLS server, and $KEY stands for its secret."""

    def run(script, program=None, **settings):
        if not shutil.which(
            program := program or script.split()[0], path="/usr/bin:/usr/local/bin"
        ):
            pytest.skip(f"{program} is not installed")
        defaults = {
            "allow_hosts": [tls_server.name, tls_server.host],
            "secrets": {"KEY": {"hosts": tls_server.name, "value": VALUE}},
            "env": {"URL": f"https://{tls_server.name}"},
            "memory": "1G",
            "processes": 256,
        }
        result = native(**defaults | settings).exec(["sh", "-ec", script])
        assert result.ok, result.stderr
        return result

    return run


def demanding_the_secret(serve):
    def route(request):
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if VALUE in (base64.b64decode(token).decode() if scheme == "Basic" else token):
            serve(request)
        else:
            request.reply(status=401, **{"WWW-Authenticate": 'Basic realm="test"'})

    return route


JAVA = """cat > Get.java <<'END'
import java.net.*; import java.net.http.*;
class Get { public static void main(String[] words) throws Exception {
  var request = HttpRequest.newBuilder(URI.create(System.getenv("URL")))
      .header("Authorization", "Bearer " + System.getenv("KEY")).build();
  var asText = HttpResponse.BodyHandlers.ofString();
  System.out.print(HttpClient.newHttpClient().send(request, asText).body());
} }
END
java -XX:TieredStopAtLevel=1 Get.java"""
NODE_ARGUMENTS = "process.env.URL, { headers: { authorization: `Bearer ${process.env.KEY}` } }"
SCRIPTS = {
    "curl": 'curl -sSf --compressed -H "Authorization: Bearer $KEY" $URL',
    "curl with a login": 'curl -sSf -u "me:$KEY" $URL',
    "wget": 'wget -qO- --header "Authorization: Bearer $KEY" $URL',
    "fetch": f"node -e 'fetch({NODE_ARGUMENTS}).then(r => r.text()).then(console.log)'",
    "https.get": f"node -e 'https.get({NODE_ARGUMENTS}, r => r.pipe(process.stdout))'",
    "an agent of its own": (
        "node -e 'https.get(process.env.URL, { agent: new https.Agent(), "
        "auth: `me:${process.env.KEY}` }, r => r.pipe(process.stdout))'"
    ),
    "java": JAVA,
}


@pytest.mark.parametrize("client", SCRIPTS)
def test_a_client_sends_the_secret(shell, tls_server, client):
    tls_server.routes["/"] = demanding_the_secret(lambda request: request.reply(b"welcome"))
    assert shell(SCRIPTS[client], "java" if client == "java" else None).stdout.strip() == "welcome"


def test_a_login_that_fails_for_want_of_the_secret_says_so(native, server):
    server.routes["/"] = lambda request: request.reply(status=401)
    box = native(allow_hosts=server.host, secrets={"KEY": {"hosts": server.host, "value": VALUE}})
    for header, is_withheld in (("X-Api-Key", True), ("Authorization", False)):
        result = box.exec(["sh", "-c", f'curl -sf -H "{header}: $KEY" {server.url}'])
        assert not result.ok
        assert ("only in the header Authorization" in str(result.reason)) == is_withheld


def test_curl_sends_a_query_that_is_not_ascii(shell, tls_server):
    assert shell('curl -sSf "$URL/?q=é"').stdout == "hello"
    assert tls_server.seen[0].path.upper() == "/?Q=%C3%A9"


def test_requests_and_httpx_send_the_secret(shell, tls_server):
    tls_server.routes["/"] = demanding_the_secret(lambda request: request.reply(b"welcome"))
    libraries = os.path.dirname(os.path.dirname(pytest.importorskip("requests").__file__))
    code = "import os, sys; sys.path.append('/libraries'); import httpx, requests; e = os.environ\n"
    code += "for each in httpx, requests: print(each.get(e['URL'], auth=('me', e['KEY'])).text)"
    result = shell(f'env python -c "{code}"', mounts=f"{libraries}:/libraries")
    assert result.stdout.split() == ["welcome"] * 2


def test_fetch_reaches_plain_http_and_is_told_why_not(shell, server, other_server):
    fetch = "node -e 'for (const url of process.argv.slice(1)) fetch(url).then(r => r.text(), "
    fetch += "e => e.cause.message).then(console.log)'"
    rules = [{"host": server.host, "paths": ["/"]}]
    urls = f"{server.url} {server.url}/closed {other_server.url}"
    said = shell(f"{fetch} {urls}", allow_hosts=rules, secrets={}).stdout
    for words in ("hello", "allows only the paths", f"{other_server.host} is not in allow_hosts"):
        assert words in said


def test_git_clones_and_pushes_with_a_placeholder_for_its_password(shell, tls_server, tmp_path):
    def backend(request):
        path, _, query = request.path.partition("?")
        variables = {
            "GIT_PROJECT_ROOT": str(tmp_path),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "me",
            "REQUEST_METHOD": request.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "PATH": os.environ["PATH"],
        }
        command = ["git", "http-backend"]
        answer = subprocess.check_output(command, input=request.body, env=variables)
        request.wfile.write(b"HTTP/1.0 200 OK\r\n" + answer)

    subprocess.run(["git", "init", "-q", "--bare", tmp_path / "project.git"], check=True)
    tls_server.routes["*"] = demanding_the_secret(backend)
    script = f"""git clone -q https://me:$KEY@{tls_server.name}/project.git first; cd first
head -c 3000000 /dev/urandom > large; git add large
git -c user.name=Me -c user.email=me@example.com commit -qm Add; git push -q origin HEAD
git clone -q "$(git remote get-url origin)" ../second; cmp large ../second/large"""
    shell(script, request_size="8M")
    assert any(each.headers["Transfer-Encoding"] == "chunked" for each in tls_server.seen)


def test_pip_installs_from_a_private_index(shell, tls_server):
    wheel, name = io.BytesIO(), "sample-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as files:
        files.writestr("sample.bin", os.urandom(2 << 20))
        files.writestr(
            "sample-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: sample\nVersion: 1"
        )
        files.writestr("sample-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        files.writestr("sample-1.dist-info/RECORD", "")
    link = f'<a href="/{name}#sha256={hashlib.sha256(wheel.getvalue()).hexdigest()}">{name}</a>'
    page = {"Content-Type": "text/html"}
    tls_server.routes["/sample/"] = demanding_the_secret(lambda r: r.reply(link.encode(), **page))
    tls_server.routes[f"/{name}"] = demanding_the_secret(lambda r: r.reply(wheel.getvalue()))
    libraries = os.path.dirname(os.path.dirname(pytest.importorskip("pip").__file__))
    script = "env python /libraries/pip install -q --disable-pip-version-check --target here "
    script += f"--index-url https://me:$KEY@{tls_server.name}/ sample; test -s here/sample.bin"
    shell(script, mounts=f"{libraries}:/libraries")


def test_npm_installs_from_a_private_registry(shell, tls_server):
    about, packed = {"name": "sample", "version": "1.0.0"}, io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as files:
        entry = tarfile.TarInfo("package/package.json")
        entry.size = len(text := json.dumps(about).encode())
        files.addfile(entry, io.BytesIO(text))
    release = about | {"dist": {"tarball": f"https://{tls_server.name}/sample.tgz"}}
    listing = json.dumps({"name": "sample", "versions": {"1.0.0": release}}).encode()
    tls_server.routes["/sample"] = demanding_the_secret(lambda r: r.reply(listing))
    tls_server.routes["/sample.tgz"] = demanding_the_secret(lambda r: r.reply(packed.getvalue()))
    script = f"npm install --no-audit --registry $URL --//{tls_server.name}/:_authToken=$KEY sample"
    shell(f"{script} --fetch-retries 0; test -f node_modules/sample/package.json")
