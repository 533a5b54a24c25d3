import builtins
import io
import os
import sys

import pytest

from vecconn.core.arguments import worker_count


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has cgroups.")
def test_a_containers_quota_limits_the_workers(monkeypatch):
    limit, exists, real_open = "/sys/fs/cgroup/cpu.max", os.path.exists, open

    def open_with_quota(path, *rest, **named):
        return io.StringIO("50000 100000") if path == limit else real_open(path, *rest, **named)

    monkeypatch.setattr(os.path, "exists", lambda path: path == limit or exists(path))
    monkeypatch.setattr(builtins, "open", open_with_quota)
    assert worker_count("auto") == 1
