"""A name that would do harm on a terminal, in JSON or in a shell."""

import re
import sys

# macOS refuses a file name that is not UTF-8.
STRAY = "" if sys.platform == "darwin" else "\udcff"
ODD = f"é'\"\n\x1b[2J\t$(id){STRAY}"
SHOWN = "é'\"\\x0a\\x1b[2J\\x09$(id)" + ("\\xff" if STRAY else "")


def text_only(output):
    """Returns `output`, which holds no control character but the ends of our own lines."""
    text = output.decode() if isinstance(output, bytes) else output
    assert not re.search("[\0-\t\v-\x1f\x7f-\x9f\ufffd]|'\"\n", text), ascii(text)
    return text
