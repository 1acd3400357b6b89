import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hmfseg.errors import InputError
from hmfseg.io.labels.legends import LegendEntry, read_legend
from tests.io.files import COLOURS, REGIONS, paletted, read_mask_files, save, with_values

CLEAN = "index,name,r,g,b\n0,matrix,0,0,0\n1,é=1+1,200,30,30\n2,two words,30,30,200\n"
ENTRIES = (
    LegendEntry(0, "matrix", (0, 0, 0)),
    LegendEntry(1, "é=1+1", (200, 30, 30)),
    LegendEntry(2, "two words", (30, 30, 200)),
)
NAMES = tuple(entry.name for entry in ENTRIES)
CVAT = "# label:color_rgb:parts:actions\nmatrix:0,0,0::\né=1+1:200,30,30::\ntwo words:30,30,200::\n"
SPELLINGS = {
    "clean": CLEAN,
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()),
    "title and empty rows": "Classes of 2024,,,,\n,,,,\n"
    + CLEAN.replace("\n1", "\n\n1")
    + ",,,,\n",
    "empty first column": "\n".join("," + line for line in CLEAN.splitlines()),
    "headings": CLEAN.replace("index,name,r,g,b", "Value,Class Name,Red,Green,Blue"),
    "no headings": CLEAN.partition("\n")[2],
    "decimals": CLEAN.replace("\n1,", "\n1.0,").replace(",200", ",2.00E+02"),
    "hex": "name,colour,id\nmatrix,#000000,0\né=1+1,#C81E1E,1\ntwo words,1e1ec8,2",
    "CVAT": CVAT,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_legend_as_people_save_it(tmp_path, spelling):
    assert read_legend(save(tmp_path / "x", SPELLINGS[spelling].encode())).entries == ENTRIES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (b"", "is not a legend"),
        (b"index,name\n", "lists no classes"),
        (b"index,name\n0,a\n1.5,b\n", "line 3: '1.5' is not a whole number"),
        (b"index,name\n0,a\n0,b\n", "0 is listed as both 'a' and 'b'"),
        (b"index,name,r,g,b\n0,a,0,0,300\n", "line 2: a colour is three numbers"),
        (b"index,name\n0,oak, old\n", "line 2: has more cells"),
        (b'{"a": [1, 1', "JSON"),
        (b'index,name\n0,"a\n1,b\n', "stray quote"),
        (b"index,name\n#REF!,a\n1,b\n", "line 2: '#REF!'"),
        (b"index;name\n1.000;a\n", "line 2: '1.000'"),
        (b'{"a": 1}', "colour"),
    ],
)
def test_a_bad_legend_is_named_with_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=f"classes.csv: .*{message}"):
        read_legend(save(tmp_path / "classes.csv", content))


@pytest.mark.parametrize(
    "mask",
    [REGIONS, COLOURS[REGIONS], paletted(REGIONS), paletted(2 - REGIONS, COLOURS[2::-1])],
    ids=["indices", "colours", "palette", "reordered palette"],
)
@pytest.mark.parametrize(("name", "text"), [("classes.csv", CLEAN), ("labelmap.txt", CVAT)])
def test_a_legend_among_the_masks_names_each_region(tmp_path, name, text, mask):
    save(tmp_path / "masks" / name, text.encode())
    classes, [labels] = read_mask_files(tmp_path, [mask])
    assert_array_equal(np.array(classes.names)[labels], np.array(NAMES)[REGIONS])
    assert_array_equal(np.array(classes.colours)[labels], COLOURS[REGIONS])


@pytest.mark.parametrize(
    ("name", "text", "mask", "names"),
    [
        ("_classes.csv", "Pixel Value, Class\n0, a\n1, b\n2, c\n", REGIONS, ("a", "b", "c")),
        (
            "obj_class_to_machine_color.json",
            '{"b": [1, 1, 1], "c": [2, 2, 2]}',
            np.dstack([REGIONS] * 3),
            ("class 0", "b", "c"),
        ),
        ("classes.csv", "index,name\n0,Unlabeled\n1,b\n2,c", REGIONS, ("b", "c")),
        ("classes.csv", "index,name\n0,a\n1,b\n255,c", with_values(0, 1, 255), ("a", "b", "c")),
        ("classes.csv", "index,name\n0,a\n1,b", with_values(0, 1, 255), ("a", "b")),
        ("classes.csv", "index,name\n0,a\n1,b", with_values(0, 255), ("a", "b")),
        ("classes.csv", "index,name\n0,a\n1,b\n2,b\n9,z", REGIONS, ("a", "b (1)", "b (2)")),
    ],
)
def test_a_legend_comes_before_the_rules(tmp_path, name, text, mask, names):
    save(tmp_path / "masks" / name, text.encode())
    assert read_mask_files(tmp_path, [mask])[0].names == names


def test_the_option_replaces_the_legend_in_the_folder(tmp_path):
    save(tmp_path / "masks/classes.csv", b"not a legend")
    legend = save(tmp_path / "names.csv", CLEAN.encode())
    assert read_mask_files(tmp_path, [REGIONS], legend=legend)[0].names == NAMES


def test_colours_take_their_values_from_the_legend(tmp_path):
    legend = save(tmp_path / "names.csv", CLEAN.replace("\n1,", "\n70,").encode())
    assert read_mask_files(tmp_path, [COLOURS[REGIONS]], legend=legend)[0].values == (0, 2, 70)


def test_a_legend_for_other_masks_is_refused(tmp_path):
    legend = save(tmp_path / "names.csv", b"index,name\n7,a\n8,b\n")
    with pytest.raises(InputError, match="lists none of the values"):
        read_mask_files(tmp_path, [REGIONS], legend=legend)


@pytest.mark.parametrize("values", [(1, 2, 3), (0, 1, 2, 3)])
def test_a_legend_from_zero_does_not_name_masks_from_one(tmp_path, values):
    mask = np.repeat(np.array(values, np.uint8), 256).reshape(-1, 32)
    save(tmp_path / "masks/classes.csv", CLEAN.encode())
    with pytest.raises(InputError, match="classes 0 to 2, but the masks hold 1 to 3"):
        read_mask_files(tmp_path, [mask], unlabelled=0)
    save(tmp_path / "masks/classes.csv", f"{CLEAN}3,last,9,9,9".encode())
    assert read_mask_files(tmp_path, [mask], unlabelled=0)[0].names == (*NAMES[1:], "last")


def test_two_legends_that_differ_are_refused(tmp_path):
    save(tmp_path / "masks/classes.csv", CLEAN.encode())
    save(tmp_path / "masks/_classes.csv", b"index,name\n0,a\n1,b\n")
    with pytest.raises(InputError, match="choose one with --legend"):
        read_mask_files(tmp_path, [REGIONS])
