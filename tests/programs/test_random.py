import pytest

from tests.programs.differential import check_seed


@pytest.mark.parametrize("seed", range(24))
def test_a_random_program_agrees_with_the_interpreter_at_every_stage(seed):
    check_seed(seed)
