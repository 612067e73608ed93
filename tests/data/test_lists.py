import csv
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import images
from support.images import contents, load

from tal_study import InputError
from tal_study.data.layouts.list_table import read_rows

PETS = ["cat", "dog", "guinea pig"]


@pytest.mark.parametrize("line", ["{} {}\n", "{}\t{}\r\n", '"{}",{}\n\n', "  {}   {}  \n", "./{};{}\n"], ids=repr)
def test_lists_with_spaces_in_paths_as_people_type_them(tmp_path, line):
    expected = contents(load(images.split_folders(tmp_path / "folders", PETS)))
    for split in ("train", "test"):
        paths = sorted(Path("folders", split).glob("*/*"))
        text = "".join(line.format(path, PETS.index(path.parent.name)) for path in paths)
        Path(f"{split}.txt").write_text(text, encoding="utf-8-sig")
    assert contents(load(tmp_path)) == expected


def test_a_spreadsheets_list_may_have_a_header_and_quoted_labels(tmp_path):
    paths = images.class_folders(tmp_path / "photos", PETS, 3)
    Path("train.csv").write_text(
        "File name,Label\n" + "".join(f'{path},"{path.parent.name}, tame"\n' for path in paths)
    )
    assert load(tmp_path).classes == [f"{name}, tame" for name in PETS]


@pytest.mark.parametrize(
    ("second_line", "message"),
    [
        ("b.png", "line 2: expected"),
        ("b.png,cat,blurred", "line 2: has more than"),
        ("b.png Cat", "'cat' and 'Cat'"),
        ("b.png cat.", "'cat' and 'cat.'"),
        ("b\0.png dog", "null byte"),
    ],
)
def test_an_ambiguous_list_is_refused_with_its_cause(tmp_path, second_line, message):
    Path("train.txt").write_text(f"a.png cat\n{second_line}\n")
    with pytest.raises(InputError, match=message):
        load(tmp_path)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (",path,label", "7,{},{}"),
        ("\tpath\tlabel", "7\t{}\t{}"),
        ("Class;File", "{1};{0}"),
        ("id, image, class_name, label, notes", '7, "{}", x, {}, "dark, blurred"'),
        ("path,label,,", "{},{},,"),
    ],
    ids=["pandas", "pandas with tabs", "label first", "more columns", "empty columns"],
)
def test_a_header_picks_the_label_among_other_columns(tmp_path, header, row):
    paths = images.class_folders(tmp_path / "photos", PETS)
    from_folders = contents(load("photos"))
    rows = [row.format(path.relative_to(tmp_path / "photos"), path.parent.name) for path in paths]
    Path("photos/train.csv").write_text("\n".join([header, *rows]))
    assert contents(load("photos")) == from_folders


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,class_id,class_name\na.png,0,cat", "any of class_id, class_name"),
        ("id,file,label\n1,a.png,\n2,b.png,cat", "line 2"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(text, message):
    Path("train.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        load(".")


def test_an_image_in_both_splits_is_refused(tmp_path):
    paths = images.class_folders(tmp_path / "photos", PETS, 2)
    for split in ("train", "test"):
        Path(f"{split}.txt").write_text("".join(f"{path} {path.parent.name}\n" for path in paths))
    with pytest.raises(InputError, match="both training and test"):
        load(tmp_path)


def write(path, header, row, paths, start="."):
    """A file's class is the first three letters of its name."""
    rows = [row.format(path=os.path.relpath(p, start), name=p.name, id=p.stem, label=p.name[:3]) for p in paths]
    Path(path).write_text("\n".join([header, *rows]))


def summary(root="."):
    dataset = load(root)
    return dataset.classes, dataset.train_count, dataset.test_count


SIX = "{ant,bee}{1,2,3}.png"


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("metadata.csv", "file_name,label", "{path},{label}"),
        ("metadata.jsonl", "", '{{"file_name": "{path}", "labels": "{label}", "boxes": []}}'),
    ],
)
def test_a_splits_metadata_gives_the_labels_and_its_folders_do_not(name, header, row):
    for split in ("train", "test"):
        write(f"{split}/{name}", header, row, images.at(f"{split}/{{x,y}}/{SIX}"), start=split)
    assert summary() == (["ant", "bee"], 12, 12)


@pytest.mark.parametrize(
    ("header", "row"), [("file,label", "{path},{label}"), ("file,label,split", "{name},{label},{path:.5}")]
)
def test_one_list_may_hold_both_splits(header, row):
    write("labels.csv", header, row, images.at(f"train/{SIX}", "valid/{ant,bee}4.png"))
    assert summary() == (["ant", "bee"], 6, 2)


def test_captions_and_tables_of_classes_leave_the_labels_to_the_folders():
    write("metadata.csv", "file_name,text", "{path},a photo", images.at("{cat,dog}/{1,2}.png"))
    Path("labels.csv").write_text("id,label\n0,cat\n1,dog")
    Path("training_data.txt").write_text("Collected in May")
    assert summary() == (["cat", "dog"], 2, 2)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("filename,label", "{name},{label}"),
        ("id,label", "{id},{label}"),
        ("", "{name} {label}"),
        ("path label notes", "{path} {label} sharp"),
        ("Insects, May\n\nimage;mask;labels", "{path};m.png;{label}"),
        ("# my list", "# {path} old\n{path} {label}"),
    ],
)
def test_bare_names_are_found_below_the_list_and_other_columns_stay_out(header, row):
    write("train.csv", header, row, images.at(f"images/{SIX}"))
    assert summary() == (["ant", "bee"], 4, 2)


def test_a_bare_name_is_looked_for_in_its_own_split_and_never_guessed():
    for split in ("train", "test"):
        write(f"{split}_labels.csv", "file,label", "{name},{label}", images.at(f"{split}_images/{SIX}"))
    assert (summary(), load(".").notes) == ((["ant", "bee"], 6, 6), [])
    Path("train_images/ant1.png").unlink()
    with pytest.raises(InputError, match=r"ant1\.png: No such file"):
        load(".")
    images.at("thumbnails/ant2.png")
    with pytest.raises(InputError, match=r"ant2\.png could be"):
        load(".")


def test_paths_alone_take_their_folders_names_and_an_unlisted_folder_is_named():
    write("train.txt", "", "{path}", images.at("{cat,guinea pig}/{1,2}.png"))
    images.at("dog/1.png")
    assert summary() == (["cat", "guinea pig"], 2, 2)
    assert load(".").notes[0].endswith(": dog/")


@pytest.mark.parametrize(("header", "row"), [("file", "{path}"), ("file,label", "{path},"), ("", "{path} -1")])
def test_a_test_list_without_labels_gives_way_to_val(header, row):
    for split in ("train", "val"):
        write(f"{split}.csv", "", "{path},{label}", images.at(f"{split}/{SIX}"))
    write("test.csv", header, row, images.at("test/{1,2}.png"))
    assert summary() == (["ant", "bee"], 6, 6)


@pytest.mark.parametrize(
    "text",
    [
        "a.png 3 17\nb.png 4",
        "a.png cat train\nb.png dog test",
        "a.png cat\nb.png cat blurred",
        "a.png cat,1\nb.png dog,1",
    ],
)
def test_an_extra_column_never_joins_the_label(text):
    Path("train.txt").write_text(text)
    with pytest.raises(InputError, match=r"line \d: .*columns"):
        load(".")


@pytest.mark.parametrize("text", ["a.png guinea pig\nb.png cat", "a.png 'guinea pig'", "path label\na.png guinea pig"])
def test_a_label_may_hold_spaces_where_that_is_clear(text):
    Path("train.txt").write_text(text)
    assert read_rows(Path("train.txt"))[0][:2] == ("a.png", "guinea pig")


def test_a_list_names_any_file_that_the_disk_can_hold():
    names = ["#1.png", "back\\slash.png", 'a "b", c.png', "new\nline.png", " lead.png", "none", "e\u0301.png", "x.PNG"]
    paths = [images.save(Path(name), images.picture(0, index), format="PNG") for index, name in enumerate(names)]
    with Path("train.csv").open("w", newline="") as stream:
        typed = [*names[:-2], "é.png", "X.png"]
        csv.writer(stream).writerows([("path", "label"), *((name, index % 2) for index, name in enumerate(typed))])
    assert sum(summary()[1:]) == len(paths)


def test_a_number_is_one_label_however_it_is_written():
    spellings = ["3", "03", "3.0", "3,0", "3.000e+00", "\uff13"]
    lines = (f'{path};"{label}"' for path, label in zip(images.at(SIX), spellings, strict=True))
    Path("train.csv").write_text("\n".join(["sep=;", *lines]), encoding="utf-8")
    assert load(".").labels.tolist() == [0] * 6


CELLS = st.text("ab ,;'\"#é.", max_size=6).map("x{}x".format)


@given(st.lists(st.tuples(CELLS.map("{}.png".format), CELLS), min_size=1), st.sampled_from(",;\t"))
def test_what_a_spreadsheet_writes_is_read_back(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.getbasetemp() / "train.csv"
    with path.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream, delimiter=delimiter).writerows([("path", "label"), *rows])
    assert [row[:2] for row in read_rows(path)] == rows
