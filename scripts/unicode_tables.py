"""Prints src/stoker/text/unicode_tables.h from the Unicode data of the Python that runs it."""

import sys
import textwrap
import unicodedata


def table(name, comment, rows):
    text = "".join(f"\\x{number:x}" for row in rows for number in row)
    lines = textwrap.wrap(text.replace("\\", " \\"), 112)
    body = "\n".join(f'    U"{line.replace(" ", "")}"' for line in lines)
    return f"// {comment}\nconstexpr char32_t {name}[] =\n{body};\n"


def main():
    pairs, others, marks = [], [], []
    for point in range(sys.maxunicode + 1):
        character = chr(point)
        parts = unicodedata.decomposition(character).split()
        if parts and not parts[0].startswith("<"):
            row = [point, *(int(part, 16) for part in parts), 0][:3]
            (pairs if unicodedata.is_normalized("NFC", character) else others).append(row)
        if rank := unicodedata.combining(character):
            if marks and marks[-1][1:] == [point - 1, rank]:
                marks[-1][1] = point
            else:
                marks.append([point, point, rank])
    print(f"// From Unicode {unicodedata.unidata_version}, by scripts/unicode_tables.py.", end=" ")
    print("Rows of three numbers, sorted by the first.\n#pragma once\n")
    print("namespace stoker::unicode {\n\n// clang-format off")
    print(table("kComposites", "A character that NFC composes, and its two parts.", pairs))
    print(table("kOtherForms", "One that NFC replaces too, and its parts or 0.", others))
    print(table("kMarks", "The first and last of a run of marks, and their class.", marks), end="")
    print("// clang-format on\n\n}  // namespace stoker::unicode")


if __name__ == "__main__":
    main()
