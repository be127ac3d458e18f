"""Keeps the job's secrets out of the exception's message that a report quotes."""

import os
import re
import sys

# A shorter argument cannot be a secret, and a shorter variable is mostly a setting such as "true".
_SHORTEST_ARGUMENT = 4
_SHORTEST_VARIABLE = 6


def without_secrets(text: str) -> str:
    """Hides all but the scheme of each URL, and every value of the command and the environment.

    The name of an existing file stays.
    """
    text = re.sub(r"(?<=://)[^\s'\"]+", "<hidden>", text)
    words = [word for word in sys.orig_argv[1:] if not word.startswith("--")]
    assigned = [word.partition("=")[2] for word in sys.orig_argv[1:]]
    values = {value for value in words + assigned if len(value) >= _SHORTEST_ARGUMENT}
    values |= {value for value in os.environ.values() if len(value) >= _SHORTEST_VARIABLE}
    for value in sorted(values, key=len, reverse=True):
        if value in text and not (("/" in value or "." in value) and os.path.exists(value)):
            text = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", "<hidden>", text)
    return text
