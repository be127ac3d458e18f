"""Runs Pillow for PillowHelper, which pipes this text to Python. It must fit in 4096 bytes.

Descriptor 3 carries Channel's frames. Descriptor 4 is a pipe that nothing is written to.
"""

# ruff: noqa: E402
import sys

MAX_PIXELS, MAX_SIDE = map(int, sys.argv[2:4])
sys.path[:] = filter(None, [*sys.path, sys.argv[4]])  # not the working folder

import _thread
import fcntl
import io
import os
import resource
import struct
import time
import warnings

if sys.argv[4]:  # Another Pillow on PYTHONPATH must not hide the one in that folder.
    sys.path[:-1] = [entry for entry in sys.path[:-1] if not os.path.isdir(f"{entry}/PIL")]

PIECE, ASK, READY, FOUND, BAD, UNABLE = range(6)
HEADER, LONGEST = struct.Struct("<QQII"), 128 << 10
incoming, outgoing = open(3, "rb"), open(3, "wb", closefd=False)  # noqa: SIM115


def send(kind, body=b""):
    outgoing.write(HEADER.pack(0, len(body), kind, 0))
    outgoing.write(body)
    outgoing.flush()


def complain(kind, text):
    send(kind, text[:400].encode(errors="replace"))


def end_with(parent):
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)


def decode(file, name, wants_pixels):
    if name == "AVIF":
        if not features.check("avif"):
            raise ImportError("it was built without AVIF")
        from PIL import AvifImagePlugin

        AvifImagePlugin.DEFAULT_MAX_THREADS = 1
    image = Image.open(file, formats=[name])
    if not wants_pixels:
        turn = image.getexif().get(0x112)
        return struct.pack("<4I", 0, 0, 0, int(turn) if turn in range(1, 9) else 1), b""
    if max(image.size) > MAX_SIDE:  # The owner refuses it, and expects no pixels.
        return struct.pack("<4I", *(min(side, 2**32 - 1) for side in image.size), 0, 1), b""
    image = image.convert("L" if image.mode in ("1", "L") else "RGB")
    return struct.pack("<4I", *image.size, len(image.mode), 1), image.tobytes()


def answer(file, name, wants_pixels):
    try:
        found, pixels = decode(file, name, wants_pixels)
    except MemoryError:
        return complain(UNABLE, "it ran out of memory")
    except Image.DecompressionBombError:
        return complain(BAD, f"it claims more than the limit of {MAX_PIXELS} pixels")
    except Image.UnidentifiedImageError:
        return complain(BAD, "Pillow cannot read its header")
    except Exception as error:
        text = str(error) or type(error).__name__
        lacking = isinstance(error, ImportError) or "not available" in text or "of memory" in text
        return complain(UNABLE if lacking else BAD, text)
    send(FOUND, found)
    for start in range(0, len(pixels), LONGEST):
        send(PIECE, memoryview(pixels)[start : start + LONGEST])


# SIGIO ends a decoder that keeps the GIL, but comes only once the owner's forks are gone too.
if sys.platform == "darwin":  # where it is ignored by default
    import ctypes
    import signal

    libc = ctypes.CDLL(None)
    libc.signal(signal.SIGIO, libc["_exit"])
fcntl.fcntl(4, fcntl.F_SETOWN, os.getpid())
fcntl.fcntl(4, fcntl.F_SETFL, os.O_ASYNC)
_thread.start_new_thread(end_with, (os.getppid(),))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
warnings.simplefilter("ignore")
try:
    from PIL import Image, features
except ImportError as error:
    complain(UNABLE, str(error))
    os._exit(0)
Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2  # Pillow refuses twice this many.
send(READY)

file = io.BytesIO()
while len(header := incoming.read(HEADER.size)) == HEADER.size:
    task, size, kind, _ = HEADER.unpack(header)
    if kind == PIECE:
        file.write(incoming.read(size))
    else:
        answer(file, incoming.read(size).decode(), task == 0)
        file = io.BytesIO()
os._exit(0)
