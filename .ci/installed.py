"""Check that bmi_gym works once installed: from a wheel, read-only, and from a git URL.

Each install goes into a new environment that reuses this one's libraries, so nothing is
downloaded. A comparison then runs in a directory that contains the user's own `agents` package.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
import zipfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
INSTALLED_AS = {"bmi_gym": "", "agents": "bmi_gym/", "baselines": "bmi_gym/"}
OFFLINE = "--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"
# Root ignores permission bits, unless it drops its capabilities.
UNPRIVILEGED = ("setpriv", "--bounding-set=-all", "--inh-caps=-all") if os.geteuid() == 0 else ()
PROJECT = {
    "agents/__init__.py": "",
    "agents/gains.py": "GAIN = 0.2",
    "agents/mine.py": """
import bmi_gym
from agents.gains import GAIN

class Mine(bmi_gym.Agent):
    def act(self, counts, state):
        return GAIN * (counts[:2] - counts[2:4])
""",
    "study.py": """
import sys
import bmi_gym.agents, bmi_gym.baselines
from agents.mine import Mine

for package in (bmi_gym, bmi_gym.agents, bmi_gym.baselines):
    assert all(path.startswith(sys.prefix) for path in package.__path__), package.__path__
plan = {"subjects": range(2), "trials": 4, "channels": 8, "null_draws": 19}
bmi_gym.compare("Cursor2D-v0", ["rml", Mine], **plan, out=sys.argv[1])
""",
}
COMMAND = (
    "compare Cursor2D-v0 --agents rml,agents/mine.py:Mine --subjects 0-1 --trials 4 --channels 8"
    " --null-draws 19"
)


def run_command(*command: object, cwd: Path, **environment: object) -> str:
    """Run `command` without inherited Python, Numba or git variables, and return its stdout."""
    inherited = {
        k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "NUMBA", "GIT_"))
    }
    settings = inherited | {name: str(value) for name, value in environment.items()}
    return subprocess.check_output(list(map(str, command)), cwd=cwd, env=settings, text=True)


def commit_copy(source: Path) -> list[str]:
    """Make a repository of the working tree, and return its files."""
    listed = run_command(
        "git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT
    )
    names = [name for name in listed.splitlines() if (CHECKOUT / name).is_file()]
    for name in names:
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, source / name)
    author = "-c", "user.name=check", "-c", "user.email=check@localhost"
    for step in (["init", "--quiet"], ["add", "."], [*author, "commit", "--quiet", "-m", "Copy"]):
        run_command("git", *step, cwd=source)
    return names


def build_wheel(source: Path, names: list[str]) -> Path:
    """Build the wheel, and assert that it holds exactly the files of the packages."""
    run_command(
        sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", "dist", ".", cwd=source
    )
    (wheel,) = (source / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        actual = {name for name in archive.namelist() if ".dist-info/" not in name}
    prefixed = ((name.partition("/")[0], name) for name in names)
    expected = {INSTALLED_AS[top] + name for top, name in prefixed if top in INSTALLED_AS}
    assert actual == expected, f"The wheel lacks {expected - actual} and adds {actual - expected}."
    return wheel


def install_package(requirement: object, prefix: Path) -> Path:
    """Install `requirement` into a new environment at `prefix`, and return its bin directory."""
    venv.create(prefix, symlinks=True)
    (packages,) = prefix.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip = prefix / "bin" / "python", "-m", "pip", "--disable-pip-version-check"
    run_command(
        *pip, "install", *OFFLINE, "--ignore-installed", "--no-compile", requirement, cwd=prefix
    )
    return prefix / "bin"


def read_tables(directory: Path) -> dict[str, bytes]:
    """Assert that the report has a figure, and return the bytes of the result tables."""
    assert "data:image/png" in (directory / "report.html").read_text("utf-8")
    return {name: (directory / f"{name}.csv").read_bytes() for name in ("trials", "sessions")}


def main(temporary_directory: Path) -> None:
    """Assert that the three kinds of installation write identical tables."""
    source, project, prefix = (
        temporary_directory / "source",
        temporary_directory / "project",
        temporary_directory / "from-wheel",
    )
    (project / "agents").mkdir(parents=True)
    for name, text in PROJECT.items():
        (project / name).write_text(text)
    bin_directory = install_package(build_wheel(source, commit_copy(source)), prefix)

    run_command("chmod", "-R", "a-w", prefix, cwd=temporary_directory)
    before, cache = set(prefix.rglob("*")), temporary_directory / "cache"
    command = bin_directory / "bmi-gym", *COMMAND.split(), "--out", "read-only"
    run_command(*UNPRIVILEGED, *command, cwd=project, XDG_CACHE_HOME=cache)
    assert set(prefix.rglob("*")) == before, "The install was not read-only."
    assert any(cache.rglob("*.nbc")), "The kernels were not cached in XDG_CACHE_HOME."
    expected = read_tables(project / "read-only")
    print("A read-only install of the wheel runs the command.", flush=True)

    run_command("chmod", "-R", "u+w", prefix, cwd=temporary_directory)
    command = bin_directory / "python", "study.py", "wheel"
    run_command(*command, cwd=project, XDG_CACHE_HOME=cache, NUMBA_CACHE_DIR=cache / "numba")
    assert read_tables(project / "wheel") == expected
    print("The wheel runs a script, with the same tables.", flush=True)

    bin_directory = install_package(f"git+{source.as_uri()}", temporary_directory / "from-git")
    run_command(bin_directory / "python", "study.py", "git", cwd=project, XDG_CACHE_HOME=cache)
    assert read_tables(project / "git") == expected
    print("An install from a git URL gives the same tables.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory).resolve())
