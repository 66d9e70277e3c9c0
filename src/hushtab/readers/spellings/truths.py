"""True and false as databases and spreadsheets export them."""

# A spreadsheet saves them in its user's language. MySQL's BIT is one raw byte.
_TRUE = "true .true. wahr vrai verdadero verdadeiro vero waar prawda pravda sant sand sann tosi"
_FALSE = "false .false. falsch faux falso onwaar fałsz nepravda falskt falsk usann epätosi"
_WORDS = dict.fromkeys(f"{_TRUE} igaz истина \x01".split(), True) | dict.fromkeys(
    f"{_FALSE} hamis ложь".casefold().split(), False
)
_SHORT_WORDS = dict.fromkeys(("t", "y", "yes", "on"), True) | dict.fromkeys(
    ("f", "n", "no", "off"), False
)


def truth_of(text: str, is_expected: bool) -> bool | None:
    """Read text as true or false, if it is either.

    Words such as "N" and "F" mean other things too, so they count only where a truth `is_expected`.
    """
    word = text.strip().casefold()
    return _WORDS.get(word, _SHORT_WORDS.get(word) if is_expected else None)
