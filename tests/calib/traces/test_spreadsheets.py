from datetime import date, time

import openpyxl
import pandas as pd
import pytest

from calib.errors import InputError
from calib.traces import files
from calib.traces.files import read_table
from calib.traces.readers import read_traces

HEADER, BODY = "question,gold,response\n", "How many?,3,Three\nHow far?,12.5,Far\n"


@pytest.fixture
def workbook(tmp_path):
    """A cell is a value, or a value and its number format."""

    def write(**sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for number, row in enumerate(rows, 1):
                for position, cell in enumerate(row, 1):
                    value, form = cell if isinstance(cell, tuple) else (cell, "General")
                    sheet.cell(number, position, value).number_format = form
        book.save(tmp_path / "a.xlsx")
        return str(tmp_path / "a.xlsx")

    return write


EXTRAS = {
    "total": HEADER + BODY + "TOTAL:,15.5,\n",
    "total and mean": HEADER + BODY + "\nSum,15.5,\nAverage,7.75,\n",
    "subtotal": HEADER + BODY.replace("How far", "Subtotal,3,\nHow far") + 'Grand Total,"$15.50",2\n',
    "total of rows": HEADER + BODY + "Total (2 questions),15.5,\n",
    "bare sum": HEADER + BODY + ",15.5,\n",
    "footnote": HEADER + BODY + "\nSource: our tickets\n",
    "row count": HEADER + BODY + "(2 rows)\n",
    "units": HEADER + "(text),km,\n" + BODY,
    "dashes for units": HEADER + ",-,\n" + BODY,
}


@pytest.mark.parametrize("extra", EXTRAS)
def test_rows_that_are_no_data_are_skipped_and_named(save, monkeypatch, extra):
    monkeypatch.setattr(files, "BATCH_ROWS", 1)
    notes = []
    assert read_traces([save("a.csv", EXTRAS[extra])], notes=notes)["gold"].to_pylist() == [["3"], ["12.5"]]
    assert any("Skipped" in sentence for sentence in notes)


def test_data_that_looks_like_a_total_is_kept(save):
    assert len(read_table(save("a.csv", "question,gold,response\nMean?,3,x\nTotal,4,It is 4\n"))) == 2
    assert len(read_table(save("b.csv", "model,confidence\nmean,0.5\nmax,0.7\nmean,0.6\n"))) == 3


def test_group_names_above_the_header_and_rules_below_it(save):
    assert read_table(save("a.csv", "Asked,,Said\n" + HEADER + "---,---,---\n" + BODY)) == read_table(
        save("b.csv", HEADER + BODY)
    )


def test_spaces_after_a_closing_quote_and_not_inside_the_cell(save):
    text = 'a,b\n"x ""y"" ,z" ,"one\n""two"" \nthree" \n5" ,"" \n'
    assert read_table(save("a.csv", text)).to_pydict() == {
        "a": ['x "y" ,z', '5" '],
        "b": ['one\n"two" \nthree', None],
    }


def test_a_file_without_a_header(save, workbook):
    for source in (save("a.csv", "0.9;1\n0.4;0\n"), workbook(Sheet=[[0.9, 1], [0.4, 0]])):
        with pytest.raises(InputError, match="--columns"):
            read_traces([source], required=["confidence"])
        assert read_traces([source], header=["confidence", "correct"])["confidence"].to_pylist() == [0.9, 0.4]


@pytest.mark.parametrize("cell", ["(17)", "($2.50)", "2-", "2-Jan", "Mar-14", "1.23457E+14", "#####"])
def test_a_retyped_gold_answer_is_refused_and_a_models_answer_named(save, cell):
    rows = f"\n7\n{cell}\n-3\n"
    with pytest.raises(InputError, match="data row 2, column 'Gold'"):
        read_traces([save("a.csv", "Gold" + rows)])
    notes = []
    assert read_traces([save("b.csv", "answer" + rows)], notes=notes)["answer"][1].as_py() == cell
    assert cell in notes[0]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (["1.250", "10.400,5", "2,5"], ["1250", "10400.5", "2.5"]),
        (["1.250", "2.5", "(1, 2)"], ["1.250", "2.5", "(1, 2)"]),
        (["'007", '="1/2"', "'90s"], ["007", "1/2", "'90s"]),
        (["(1)", "(2)", "(4)"], ["(1)", "(2)", "(4)"]),
        (["04/03/2021", "25/11/2022"], ["2021-03-04", "2022-11-25"]),
        (["3/4/2021", "11/25/2022"], ["2021-03-04", "2022-11-25"]),
        (["04.03.2021", "2022/11/5"], ["2021-03-04", "2022-11-05"]),
    ],
)
def test_the_column_tells_what_a_cell_means(save, typed, meant):
    source = save("a.csv", "question;gold\n" + "".join(f"Q{row};{cell}\n" for row, cell in enumerate(typed)))
    assert [gold[0] for gold in read_traces([source])["gold"].to_pylist()] == meant


@pytest.mark.parametrize(("cell", "cause"), [("01/02/2024", "day or the month"), ("44259", "date that")])
def test_a_date_that_cannot_be_told_is_refused(save, cell, cause):
    with pytest.raises(InputError, match=cause):
        read_traces([save("a.csv", f"question,gold\nWhen was it?,{cell}\n")])


def test_a_workbooks_cells_are_read_as_they_were_typed(workbook):
    cells = {
        "007": (7, "000"),
        "12.5%": (0.125, "0%"),
        "0.3": 0.1 + 0.2,
        "1234.567": (1234.567, "#,##0.0"),
        "-4": (-4, "0;(0)"),
        "2021-03-04": (date(2021, 3, 4), "mm/dd/yyyy"),
        "2:15": (time(2, 15), "h:mm"),
        "TRUE": True,
    }
    source = workbook(Sheet=[["Results"], [], ["n", "answer"], *enumerate(cells.values())])
    assert read_table(source)["answer"].to_pylist() == list(cells)


def test_a_fraction_that_became_a_date_is_refused(workbook):
    with pytest.raises(InputError, match="'02-Jan' looks like a fraction"):
        read_traces([workbook(Sheet=[["gold"], [3], [(date(2024, 1, 2), "d-mmm")]])])


def test_a_formula_that_was_never_worked_out_is_refused(workbook):
    with pytest.raises(InputError, match=r"B2.*formula"):
        read_traces([workbook(Sheet=[["question", "gold"], ["Sum?", "=1+2"]])])


def test_a_merged_cell_is_said_of_each_of_its_rows(tmp_path):
    frame = pd.DataFrame({"question_id": ["a", "a", "b"], "sample": [0, 1, 0], "answer": ["1", "2", "3"]})
    frame.set_index(["question_id", "sample"]).to_excel(tmp_path / "a.xlsx")
    assert read_traces([tmp_path / "a.xlsx"])["question_id"].to_pylist() == ["a", "a", "b"]


def test_the_sheet_is_the_one_with_a_table_or_must_be_named(workbook):
    first, second = [["question", "gold"], ["a?", 1]], [["question", "gold"], ["b?", 2]]
    assert read_traces([workbook(Notes=[["Read me"], ["first"]], May=first)])["gold"].to_pylist() == [["1"]]
    source = workbook(May=first, June=second)
    assert read_traces([source], sheet="june")["gold"].to_pylist() == [["2"]]
    for sheet in (None, "July"):
        with pytest.raises(InputError, match="--sheet from: May, June"):
            read_traces([source], sheet=sheet)


def test_the_sample_files(data):
    def read(name):
        return read_traces([data / "cases/files" / name]).to_pydict()

    assert read("grade_total_row.csv")["question_id"] == [f"q{n}" for n in range(1, 7)]
    assert read("results_space_after_quote.csv")["gold"] == [["4"], ["6"]]
    assert read("results_answers.xlsx")["confidence"] == [0.9, 0.4, 0.7]
    assert read("score_context.jsonl")["context"][1:] == ["Refunds are accepted within 7 days.", None]
    with pytest.raises(InputError, match=r"data row 3, column 'gold': '\(4\)'"):
        read("grade_negatives_in_brackets.csv")
