"""Asks botocore for credentials, for botocore_keys.cc, which passes this text to Python.

It writes one line for the outcome to descriptor 3. After "keys" come the access key, the secret
key, the token, and the seconds that they last. After "error" comes the error's name: its message
could quote what a credential_process printed.
"""

import sys

sys.path[:] = filter(None, sys.path)  # not the working folder


def ask() -> list[object]:
    try:
        import botocore.session
    except ImportError:
        return ["missing"]
    import time

    try:
        credentials = botocore.session.get_session().get_credentials()
        if credentials is None:
            return ["none"]
        keys = credentials.get_frozen_credentials()
    except Exception as error:
        reply = getattr(error, "response", None)
        code = reply.get("Error", {}).get("Code") if isinstance(reply, dict) else None
        return ["error", code or type(error).__name__]
    # botocore has no public name for it. Without it, keys are renewed when S3 calls them expired.
    expiry = getattr(credentials, "_expiry_time", None)
    seconds = "" if expiry is None else int(expiry.timestamp() - time.time())
    return ["keys", keys.access_key, keys.secret_key, keys.token or "", seconds]


with open(3, "w", encoding="utf-8") as answer:
    answer.writelines(f"{line}\n" for line in ask())
