"""Ordinary tools, within the default limits, as root and as an ordinary user."""

import shutil

import pytest

from tests.sandbox.users import user_named

C = "echo 'int main(void) { return 0; }' > a.c; "
JAVA = """cat > A.java <<END
class A { public static void main(String[] a) throws Exception {
  javax.crypto.Cipher.getInstance("AES"); javax.net.ssl.SSLContext.getDefault();
  java.util.logging.Logger.getGlobal().info("logs");
  System.out.println(java.time.ZoneId.systemDefault().normalized()); } }
END
"""
POOL = "import multiprocessing as m; print(m.get_context('%s').Pool(2).map(abs, [-1]))"

# By name: the program that the host must have, a script, and all that it prints.
SCRIPTS = {
    "who": (
        "getent",
        "id -un; whoami; hostname; hostname -i; getent passwd sandbox | cut -d: -f6",
        "sandbox sandbox sandbox 127.0.0.1 /tmp",
    ),
    "login": ("sh", "set -u; echo $USER $LOGNAME", "sandbox sandbox"),
    "release": ("sh", '. /etc/os-release; test -n "$ID"; echo known', "known"),
    "time": ("date", "date +%Z; TZ=Asia/Tokyo date -d @0 +%H; locale charmap", "UTC 09 UTF-8"),
    "descriptors": ("bash", "cat <(echo a) /dev/fd/3 3<<<b; echo c > /dev/stdout", "a b c"),
    "files": (
        "tar",
        "mkdir d; echo a > d/f; ln -s f d/l; cp -a d e; tar czf t e; rm -r e; tar xf t; "
        "install -m 755 e/l g; sync g; awk '{print $1}' g; df --output=size -k /tmp | tail -1",
        "a 65536",
    ),
    "ps": (
        "ps",
        "sleep 60 & ps aux > all; ps -o user=,etimes= -p $! | awk '{print $1, $2 < 600}'; "
        "top -bn1 > all; uptime > all; vmstat > all; free -m | awk '/Mem/ {print $2}'",
        "sandbox 1 256",
    ),
    "git": (
        "git",
        "git init -q r; cd r; touch f; git add f; git commit -qm m; git gc -q; "
        "git clone -q . ../c; git -C ../c log --format=%an",
        "Sandbox",
    ),
    "make": ("make", C + "make -s -j2 a; ./a; echo built", "built"),
    "sanitizer": (
        "gcc",
        C + "gcc -fsanitize=address,undefined a.c; ./a.out; "
        "echo 'int main(int n) { char b[1]; return b[n]; }' > b.c; gcc -w -fsanitize=address b.c; "
        "(./a.out 2>&1 || true) | grep -o -m1 stack-buffer-overflow",
        "stack-buffer-overflow",
    ),
    "java": ("javac", JAVA + "javac A.java; java A", "Z"),
    "node": (
        "node",
        'node -p \'os.cpus()[0].model + " " + (os.totalmem() >> 20) + " " + os.userInfo().uid\'',
        "Sandbox processor 256 1000",
    ),
    "interfaces": ("node", "node -p 'os.networkInterfaces().lo[0].address'", "127.0.0.1"),
    "venv": (
        "sh",
        "python -m venv --without-pip v; v/bin/python -c 'import sys; print(sys.prefix)'; "
        "! readlink v/bin/python* | grep fumehood/bin",
        "/tmp/v",
    ),
    "perl": ("perl", "perl -MPOSIX -e 'print scalar getpwuid $<'", "sandbox"),
    "multiprocessing": (
        "sh",
        "; ".join(f'python -c "{POOL % way}"' for way in ("fork", "spawn", "forkserver")),
        "[1] [1] [1]",
    ),
    "pip": ("sh", 'test "$(pip -V 2>&1)" = "$(python -m pip -V 2>&1)"; echo same', "same"),
}


@pytest.mark.parametrize("who", ["root", "ordinary"])
@pytest.mark.parametrize("name", SCRIPTS)
def test_an_ordinary_tool_runs(name, who):
    program, script, printed = SCRIPTS[name]
    if not shutil.which(program, path="/usr/bin:/bin"):
        pytest.skip(f"{program} is not installed")
    with user_named(who) as user:
        done = user.fumehood("exec", "--timeout", "120", "--", "bash", "-ec", script)
    assert (done.returncode, done.stdout.split()) == (0, printed.split()), done.stderr
