import pytest

from tests.fuzz import Tally, check_seed


@pytest.mark.parametrize("seed", range(1, 61))
def test_a_random_call_on_a_random_processor_agrees_with_exact_arithmetic(seed):
    tally = Tally()
    check_seed(seed, tally)
    assert tally.cases
