import os
import sys
import threading

import numpy as np
import pytest

from vecconn.core import archive


def write(path, value):
    archive.write(path, "test", 1, {}, {"value": np.array(value)})


def read(path):
    return archive.read(path, "test", 1)[1]["value"]


def test_a_file_is_replaced_while_a_reader_has_it_open(tmp_path):
    write(path := tmp_path / "checkpoint.npz", 1)
    with path.open("rb") as reader:
        threading.Timer(0.3, reader.close).start()
        write(path, 2)
    assert (read(path), os.listdir(tmp_path)) == (2, ["checkpoint.npz"])


@pytest.mark.skipif(sys.platform != "win32", reason="Only Windows minds a reader.")
def test_a_reader_that_stays_loses_neither_version(tmp_path):
    write(path := tmp_path / "checkpoint.npz", 1)
    with path.open("rb"), pytest.raises(PermissionError, match=r"checkpoint\.new\.npz"):
        write(path, 2)
    assert (read(path), read(tmp_path / "checkpoint.new.npz")) == (1, 2)
