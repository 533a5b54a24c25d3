import pytest

from vecconn import envs
from vecconn.compiler.build import build_kernel
from vecconn.compiler.launcher.plan import NativePlan, Variation


@pytest.mark.parametrize(("env", "line"), [(envs.CartPole, "[self.gravity"), (envs.Snake, "if v")])
def test_a_build_dumps_its_ir(env, line, tmp_path, monkeypatch):
    monkeypatch.setenv("VECCONN_DUMP_DIR", str(folder := tmp_path / "new"))
    build_kernel(NativePlan(env()), Variation(), level=1)
    names = {f"{env.__name__}.{suffix}" for suffix in ("ir", "ll", "optimised.ll")}
    assert {path.name for path in folder.iterdir()} == names
    assert line in (folder / f"{env.__name__}.ir").read_text()
