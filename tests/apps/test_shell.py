import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.apps.shells import as_the_shell_reads
from videocontrolnet.apps.shell import for_cmd, for_powershell, quoted

PIECES = [*" \"'\\&|<>^%$`!;,()*~#@=-é日“", "red", "%red%", "$red"]


@settings(max_examples=10)
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=6).map("".join), min_size=8, max_size=8))
@example(["C:\\Mes vidéos\\", "rock&roll", '7" of "red & white" snow', "100%red% off", "(brick:1.3), it's $red", ""])
def test_the_shell_hands_on_the_words_as_they_were(words):
    assert as_the_shell_reads(quoted(["vcn", *words])) == words


def test_an_ordinary_command_is_the_same_for_cmd_and_powershell():
    words = ["vcn", "C:\\shots\\a", "--seed", "3", "brick,snow", "a&b", "(x:1.3)", "it's", "-3.5", "scène"]
    line = 'vcn C:\\shots\\a --seed 3 "brick,snow" "a&b" "(x:1.3)" "it\'s" "-3.5" "scène"'
    assert for_cmd(words) == for_powershell(words) == line


@pytest.mark.parametrize(
    ("word", "line"),
    [
        ("it's $5", "vcn 'it''s $5'"),
        ("“9%”", "vcn '“9%”'"),
        ('a "b"', '& { $PSNativeCommandArgumentPassing = \'Legacy\'; vcn \'"a ""b"""\' }'),
        ("", """& { $PSNativeCommandArgumentPassing = 'Legacy'; vcn '""' }"""),
    ],
)
def test_powershell_gets_its_own_quotes_where_it_would_change_a_word(word, line):
    assert for_powershell(["vcn", word]) == line
