"""Users' text, such as a name from a file system, on its way to the core."""


def storable(text: str) -> str:
    """With escapes for whatever UTF-8 cannot hold."""
    return text.encode(errors="backslashreplace").decode()
