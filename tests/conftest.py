import contextlib
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ |= {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy", "MPLBACKEND": "Agg"}
# Workers and scripts import the toy envs.
os.environ["PYTHONPATH"] = os.pathsep.join(
    [str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")]
)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(request):
    """The tests' kernels stay out of the user's cache."""
    os.environ["VECCONN_CACHE_DIR"] = str(request.config.cache.mkdir("kernels"))


@pytest.fixture
def closing():
    """Closes what it is given when the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda envs: stack.enter_context(contextlib.closing(envs))


@pytest.fixture
def python(tmp_path):
    """Runs a script in a new process, in a scratch folder."""

    def run(source, *, check=True, stdin=False, **environment):
        source = textwrap.dedent(source)
        (tmp_path / "script.py").write_text(source)
        done = subprocess.run(
            [sys.executable, "-" if stdin else "script.py"],
            input=source if stdin else "",
            cwd=tmp_path,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0 or not check, done.stderr
        return done

    return run
