import pytest

from anyfold.runtime import pool


@pytest.fixture
def four_threads():
    before = pool.get_num_threads()
    pool.set_num_threads(4)
    yield
    pool.set_num_threads(before)
