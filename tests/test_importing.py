import gc

import pytest

from jaxbolfi.importing import collector_paused


@pytest.mark.parametrize("enabled", [True, False])
def test_the_garbage_collector_is_left_as_it_was_even_by_a_failed_import(enabled):
    (gc.enable if enabled else gc.disable)()
    try:
        with pytest.raises(ImportError), collector_paused():
            paused = not gc.isenabled()
            raise ImportError
        assert paused and gc.isenabled() == enabled and gc.get_freeze_count() < 1000
    finally:
        gc.enable()
