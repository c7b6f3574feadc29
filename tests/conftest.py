"""The suite has a disk cache of its own, and can pretend to run on an older x86-64 processor."""

import contextlib
import tempfile

import pytest

from tests.processors import X86_LEVELS, can_run, pretending


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite tests/ir/golden")
    parser.addoption("--cpu", choices=list(X86_LEVELS), help="generate code for this processor")


def pytest_configure(config):
    patch, folder = pytest.MonkeyPatch(), tempfile.TemporaryDirectory(prefix="anyfold-tests-")
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(patch.undo)
    patch.setenv("ANYFOLD_CACHE_DIR", folder.name)
    if cpu := config.getoption("cpu"):
        if not can_run(cpu):
            raise pytest.UsageError(f"this machine cannot run code for --cpu={cpu}")
        stack = contextlib.ExitStack()
        config.add_cleanup(stack.close)
        stack.enter_context(pretending(cpu))
