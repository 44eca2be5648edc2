"""The plot on the performance page shows the figures of that page's table."""

import pytest

import plot_summary

TABLE = """Some text.

| Job | Compared with | H100 | CPU |
|---|---|---|---|
| [A `list`](page.md#part) | vesin 0.7 | 1.9 to 2.0 | not recorded |
| A step | hippynn | 13 | |

| Page | Holds |
"""


def test_the_plot_shows_each_range_of_the_table():
    (panel,) = plot_summary.figure_of(plot_summary.jobs_in(TABLE)).axes
    *ranges, _line_at_one = panel.lines
    assert [list(line.get_xdata()) for line in ranges] == [[1.9, 2.0], [13, 13]]
    assert [label.get_text() for label in panel.get_yticklabels()] == ["A list", "A step"]
    assert "not recorded" in [text.get_text() for text in panel.texts]


def test_the_real_page_gives_a_small_plot(tmp_path):
    plot_summary.main([f"--plot={tmp_path / 'plot.png'}"])
    picture = (tmp_path / "plot.png").read_bytes()
    assert picture.startswith(b"\x89PNG")
    assert len(picture) < 40_000


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("| Job |", "| Task |", "no table of jobs"),
        ("1.9 to 2.0", "1.9-2.0", "got '1.9-2.0'"),
        ("1.9 to 2.0", "2.0 to 1.9", "got '2.0 to 1.9'"),
        ("| 13 | |", "| 13 |", "must have 4 cells"),
    ],
)
def test_a_table_that_cannot_be_read_is_refused(tmp_path, capsys, old, new, cause):
    (tmp_path / "page.md").write_text(TABLE.replace(old, new))
    with pytest.raises(SystemExit):
        plot_summary.main([f"--page={tmp_path / 'page.md'}", f"--plot={tmp_path / 'plot.png'}"])
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "plot.png").exists()
