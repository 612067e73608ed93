from pathlib import Path

from tal_study.studies.study_file import read_study


def test_no_break_spaces_from_a_pasted_page_count_as_spaces_but_a_name_keeps_its_own():
    text = "data:\n~~root:~my~photos\nseeds:~[0,~1]\naugment:\n~ -~flip\n"
    Path("pasted.yaml").write_text(text.replace("~", "\xa0"), encoding="utf-8")
    assert read_study(Path("pasted.yaml")) == {"data.root": "my\xa0photos", "seeds": ["0", "1"], "augment": ["flip"]}
