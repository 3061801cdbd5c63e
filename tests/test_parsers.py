import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from parsers import PARSERS

SPLICES = st.binary(max_size=3) | st.sampled_from([b"null", b"1e999", b"NaN", b"-1", b"[]", b"{}", b'"', b"\\ud800"])


@pytest.mark.parametrize("name", PARSERS)
def test_a_damaged_sample_is_read_or_cleanly_refused(name, tmp_path):
    """benchmarks/fuzz.py does the same for much longer, and is guided by coverage."""
    parser = PARSERS[name]
    samples = parser.samples(tmp_path)
    assert all(parser.accepts(sample, tmp_path) for sample in samples)
    verdicts = set()

    @settings(max_examples=60)
    @given(st.sampled_from(samples), st.floats(0, 1), st.integers(0, 12), SPLICES)
    def damage(sample, where, length, splice):
        start = int(where * len(sample))
        verdicts.add(parser.accepts(sample[:start] + splice + sample[start + length :], tmp_path))

    damage()
    assert False in verdicts
