import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calib.grading.grader import Grader
from calib.grading.methods.short import matches_short
from calib.grading.words import words


@pytest.mark.parametrize(
    ("answer", "gold"),
    [
        ("It was held in SAO PAULO.", "São Paulo"),
        ("Lodz", "Łódź"),
        ("There are twenty-one of them.", "21"),
        ("1500", "one thousand, five hundred"),
        ("2.5 million", "2,500,000"),
        ("the 3rd season", "third season"),
        ("It opened on March 5th, 1998.", "5 March 1998"),
        ("1998-03-05", "March 5, 1998"),
        ("in 1998", "March 5, 1998"),
        ("1914-1918", "1914\u201318"),
        ("Ada Lovelace wrote it.", "Augusta Ada Lovelace"),
        ("It was Curie.", "Marie Curie"),
        ("marie curie", "Marie Salomea Curie"),
        ("J.R.R. Tolkien", "John Ronald Reuel Tolkien"),
        ("Dostoyevsky", "Dostoevsky"),
        ("Dmitry Mendeleev", "Dmitri Mendeleev"),
        ("honey bees", "honeybee"),
        ("the Atlantic", "Atlantic Ocean"),
        ("Lyon", "Lyon, France"),
        ("Mercury", "Mercury (planet)"),
        ("the U.S.", "United States"),
        ("400 m", "400 metres"),
        ("Vitamin A is the one.", "vitamin A"),
        ("The band was The Who.", "The Who"),
        ("salt and pepper", "pepper & salt"),
        ("It is Rome, not Milan.", "Rome"),
        ("Yes, both are.", "yes"),
        ("首都是北京。", "北京"),
        ("+", "+"),
    ],
)
def test_right(answer, gold):
    assert matches_short(answer, [gold])


@pytest.mark.parametrize(
    ("answer", "gold"),
    [
        ("Pierre Curie", "Marie Curie"),
        ("George Bush lived in Washington.", "George Washington"),
        ("Portland, Maine", "Portland, Oregon"),
        ("Academy Award for Best Actor", "Academy Award for Best Director"),
        ("University of Texas at Dallas", "University of Texas at Austin"),
        ("Mark Smith", "Mary Smith"),
        ("The first season had 12 episodes.", "one"),
        ("Virginia", "West Virginia"),
        ("Kansas", "Kansas City"),
        ("New Mexico", "Mexico"),
        ("Republic", "Czech Republic"),
        ("2/1", "1/2"),
        ("Indian Ocean", "Atlantic Ocean"),
        ("Australia", "Austria"),
        ("Russia", "Russian"),
        ("Nigeria", "Niger"),
        ("comparison", "Paris"),
        ("white wine", "red wine"),
        ("carbon monoxide", "carbon dioxide"),
        ("Vitamin C", "Vitamin A"),
        ("Henry VII", "Henry VIII"),
        ("121", "21"),
        ("2.1", "21"),
        ("-40", "40"),
        ("twenty-one", "1"),
        ("5 metres", "5 miles"),
        ("March 6, 1998", "March 5, 1998"),
        ("April 1998", "March 5, 1998"),
        ("Lennon and Harrison", "Lennon and McCartney"),
        ("It is Rome, not Milan.", "Milan"),
        ("Yes, there is no doubt.", "no"),
        ("C++", "C"),
        ("B+", "B-"),
        ("the", "Paris"),
    ],
)
def test_wrong(answer, gold):
    assert not matches_short(answer, [gold])


def test_any_alias_will_do():
    assert matches_short("Bombay", ["Mumbai", "Bombay"])


def test_repeating_the_question_is_no_answer():
    question = "The country of Mexico City is"
    assert not matches_short("The country of Mexico City is Spain.", ["Mexico"], question)
    assert matches_short("The country of Mexico City is Mexico.", ["Mexico"], question)


def test_of_two_offered_options_the_first_named_is_the_choice():
    question = "Which city is older, Athens or Berlin?"
    assert matches_short("Between Berlin and Athens, Athens is older.", ["Athens"], question)
    assert not matches_short("Berlin is older than Athens.", ["Athens"], question)


def test_a_year_does_not_answer_a_question_about_the_day():
    assert not matches_short("1998", ["March 5, 1998"], "On what date did it open?")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("two hundred and five thousand and one", "205001"),
        ("one two three", "1 2 3"),
        ("twenty-first century", "21 century"),
        ("the first hundred days", "the 1 100 days"),
        ("ten and twenty", "10 and 20"),
        ("O'Brien's 1,000.50", "obrien 1000.5"),
    ],
)
def test_words(text, expected):
    assert words(text) == expected.split()


@settings(derandomize=True, deadline=None)
@given(st.text(min_size=1).filter(str.strip), st.text(), st.text())
def test_any_text_matches_itself_and_nothing_raises(gold, other, question):
    assert matches_short(gold, [gold], question)
    assert matches_short(other, [gold], question) in (True, False)


@pytest.mark.parametrize(("name", "target"), [("nq", 0.90), ("tq", 0.95)])
def test_agrees_with_human_verdicts(data, name, target):
    graded = Grader("short").grade(pq.read_table(data / f"grading/evouna_{name}.parquet"))
    ours, theirs = graded["correct"].to_numpy(), graded["verdict"].to_numpy()
    assert (ours == theirs).mean() >= target
    assert ours[~theirs].mean() <= 0.08
