import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from fumehood._base.terminal import neutralise


def test_plain_text_stays_and_controls_are_spelled_out():
    assert neutralise("é\t😀\r\n\x1b[2J\u202e\ud800") == "é\t😀\n\\x1b[2J\\u202e\\ud800"
    assert neutralise("a\nb", one_line=True) == "a\\x0ab"


@given(st.text(st.characters(categories=["Cc", "Cf", "Cs", "Zl", "Zp", "Ll"])))
def test_nothing_that_a_terminal_obeys_is_left(text):
    for character in neutralise(text, one_line=True):
        assert unicodedata.category(character) not in ("Cc", "Cs", "Zl", "Zp")
        assert unicodedata.bidirectional(character) not in ("RLO", "LRO", "RLE", "RLI", "FSI")
