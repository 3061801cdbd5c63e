"""Which tasks a run trains and tests on: selection, held-out splits and the curriculum."""
