"""The errors that users are meant to see, and the phrases that their messages share."""

from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches


class UserError(Exception):
    """A mistake in a config, the data or the arguments. The message says what, where and how to fix it."""


class SettingError(UserError):
    """A mistake in one setting. The code that knows where the setting was written adds the file and line."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(key, message)
        self.key, self.message = key, message

    def __str__(self) -> str:
        return f"{self.key}: {self.message}"


class SettingErrors(SettingError):
    """Mistakes in several settings. Its own key and message are those of the first."""

    def __init__(self, errors: Sequence[SettingError]) -> None:
        super().__init__(errors[0].key, errors[0].message)
        self.errors, self.args = errors, (errors,)

    def __str__(self) -> str:
        return " ".join(map(str, self.errors))


class UserErrors(UserError):
    """Several mistakes, which are shown on a line each."""

    def __str__(self) -> str:
        return "\n".join(self.args)


def is_interrupt(error: BaseException | None) -> bool:
    """Return whether an error is Ctrl-C, or was raised while Ctrl-C was being handled."""
    if error is None:
        return False
    if type(error).__name__ == "PydanticSerializationError":  # It keeps only the name of the error that it replaces.
        return "KeyboardInterrupt" in str(error) or is_interrupt(error.__context__)
    return isinstance(error, KeyboardInterrupt) or is_interrupt(error.__context__)


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """Return the choice that a word is probably a misspelling of, if there is one."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word.lower(), by_lower_case, n=1)
    return by_lower_case[matches[0]] if matches else None


def suggest(word: str, choices: Collection[str]) -> str:
    """Return a sentence that names the nearest choice, or lists the choices when none is near."""
    near = nearest(word, choices)
    return f'Did you mean "{near}"?' if near else f"Choose from: {listing(choices, most=20)}."


def listing(items: Iterable[object], most: int = 5) -> str:
    """Return a phrase such as `a, b, c and 4 more`."""
    names = [str(item) for item in items]
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def counted(number: int, noun: str) -> str:
    """Return a phrase such as `1 row` or `1,200 rows`."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}{'es' if noun.endswith('s') else 's'}"


def first_line(error: BaseException) -> str:
    """Return the first line of an error's message, or the error's type if it has no message."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:300]
