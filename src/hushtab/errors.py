"""What a user's mistake raises. The command line prints these without a traceback."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class HushtabError(ValueError):
    """A request that cannot be met. The message names the cause and the remedy."""


class SpecError(HushtabError):
    """The spec is wrong, or asks for something past a limit."""


class DataError(HushtabError):
    """The data cannot be read. The message may quote the data, so it is confidential."""


class BudgetError(HushtabError):
    """The request costs more than what remains of the budget."""


class LedgerError(HushtabError):
    """The ledger is missing, damaged, too new, or cannot be written."""


class ConfidentialWarning(UserWarning):
    """A fact about the private data, which only the person who holds that data should see."""


def warn_confidentially(messages: Iterable[str]) -> None:
    """Warn whoever holds the private data of some facts about it."""
    text = "\n  ".join(["CONFIDENTIAL, for the curator only:", *messages])
    # With no registry, the warning is given every time, and not just the first.
    warnings.warn_explicit(text, ConfidentialWarning, "hushtab", 0, "hushtab")


@contextmanager
def advising(advice: str, unless: type[Exception] | tuple[()] = ()) -> Iterator[None]:
    """Add advice to whatever the block raises: to a HushtabError's text, or else as a note."""
    try:
        yield
    except unless:
        raise
    except HushtabError as error:
        error.args = (f"{error} {advice}",)
        raise
    except BaseException as error:
        error.add_note(advice)
        raise


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """Return ' Did you mean "x"?' for the nearest known word, or nothing."""
    by_fold = {word.casefold(): word for word in known}
    near = get_close_matches(wrong.casefold(), by_fold, n=1)
    return f' Did you mean "{by_fold[near[0]]}"?' if near else ""
