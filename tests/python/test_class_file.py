"""`stoker pack --classes FILE`, with files as people and their editors save them."""

import pytest
from tars import picture, stoker_pack

import stoker


@pytest.fixture
def pack_with(tmp_path):
    def run(content, folders=("cat", "sea lion"), status=0):
        for name in folders:
            (tmp_path / "source" / name).mkdir(parents=True)
            (tmp_path / "source" / name / "0.jpg").write_bytes(picture(0))
        (tmp_path / "classes").write_bytes(content)
        places = tmp_path / "source", tmp_path / "pack"
        result = stoker_pack(*places, "--classes", tmp_path / "classes", status=status)
        return (None if status else stoker.Shards(places[1]).classes), result.stderr

    return run


@pytest.mark.parametrize(
    "text",
    [
        "sea lion\n \ncat\n\t\n",
        "  sea lion \t\ncat ",
        "\ufeffsea lion\r\n\r\n\ufeffcat\r\n\x1a",
        "sea lion\u00a0\r\u200b\r\u3000cat\r",
        '"sea lion"\n""\n "cat"\n',
    ],
)
def test_blanks_are_no_part_of_a_name_and_no_class(pack_with, text):
    assert pack_with(text.encode()) == (["sea lion", "cat"], "")


def test_quotes_keep_blanks(pack_with):
    names = ["cat ", '5" nail', '"a" or "b"']
    assert pack_with(b'"cat "\n"5"" nail"\n"a" or "b"\n', names) == (names, "")


def test_a_line_that_no_image_belongs_to_is_named(pack_with):
    classes, warning = pack_with(b"name\ncat\nsea lion\n")
    assert classes == ["name", "cat", "sea lion"]
    assert 'no image for 1 of the 3 given classes. The first is "name", with label 0' in warning


@pytest.mark.parametrize(
    ("content", "cause"),
    [("cat\nsea lion\n".encode("utf-16"), "Save it as UTF-8"), (b" \n", "names no class")],
)
def test_what_is_no_list_of_names_is_refused(pack_with, content, cause):
    assert cause in pack_with(content, status=2)[1]
