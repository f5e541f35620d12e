"""Taking the code that a message suggests out of the message, so that a test can run it."""

import pytest

import clogit

OPERATORS = {"~", "+", "-", "*", "==", "!=", ">"}


def refusal(function, *values, **options):
    """The message with which the call is refused."""
    with pytest.raises(clogit.DataError) as caught:
        function(*values, **options)
    return str(caught.value)


def code(message, start):
    """The code in `message` that begins with the last `start`. It runs to the first word of prose."""
    assert start in message, message
    words, found = message[message.rindex(start) :].split(), ""
    for word, following in zip(words, [*words[1:], ""], strict=True):
        found += f" {word}"
        is_open = sum(map(found.count, "([{")) > sum(map(found.count, ")]}")) or any(found.count(q) % 2 for q in '`"')
        if not is_open and not OPERATORS & {word, following}:
            break
    found = found.strip()
    found = found if found.endswith("...") else found.rstrip(".,;:")
    return found[:-1] if found.count(")") > found.count("(") else found


def arguments(message, start):
    """The keyword argument in `message` that begins with `start`, as a dict."""
    return eval(f"dict({code(message, start)})", {"clogit": clogit, "FileOptions": clogit.FileOptions})
