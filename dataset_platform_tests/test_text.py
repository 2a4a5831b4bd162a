"""Words that messages share."""

from dataset_platform.text import counted


def test_a_count_has_its_noun_in_the_right_number():
    assert [counted(1, "batch"), counted(1200, "batch"), counted(2, "month")] == [
        "1 batch",
        "1,200 batches",
        "2 months",
    ]
