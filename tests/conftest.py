"""The suite has a disk cache of its own, and can pretend to run on an older x86-64 processor."""

import tempfile

import llvmlite.binding as llvm
import pytest

from anyfold import host_target
from tests.processors import X86_LEVELS


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite tests/ir/golden")
    parser.addoption("--cpu", choices=list(X86_LEVELS), help="generate code for this processor")


def pytest_configure(config):
    patch, folder = pytest.MonkeyPatch(), tempfile.TemporaryDirectory(prefix="anyfold-tests-")
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(patch.undo)
    patch.setenv("ANYFOLD_CACHE_DIR", folder.name)
    if cpu := config.getoption("cpu"):
        name, features = X86_LEVELS[cpu]
        if not features <= host_target().features:
            raise pytest.UsageError(f"this machine cannot run code for --cpu={cpu}")
        patch.setattr(llvm, "get_host_cpu_name", lambda: name)
        patch.setattr(llvm, "get_host_cpu_features", lambda: dict.fromkeys(features, True))
        host_target.cache_clear()
