import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calib.grading.extraction import extract_answer, last_box
from calib.grading.registry import GRADERS
from calib.grading.stated import parse_confidence

seeded = settings(derandomize=True, deadline=None)
QUESTION = "Which gas do plants take in?\nA. carbon\nB. carbon dioxide\nC. neon\nD. helium"
PIECES = [
    "\\boxed{",
    "}",
    "{",
    "$",
    "\\(",
    "\\)",
    "\\[",
    "Answer:",
    "the answer is ",
    "\n",
    " ",
    "=",
    "1",
    ",",
    ".",
]
PIECES += ["<think>", "</think>", "**", "no", "A", "(", "Confidence: ", "%", "-", '"answer": "', "\\", "/"]


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        (r"First \boxed{1}, but really \boxed{\frac{1}{2}}.", r"\frac{1}{2}"),
        (r"\boxed{\{1, 2\}} in \boxed{}", r"\{1, 2\}"),
        (r"$\boxed 7$", "7"),
        (r"<think>\boxed{1}</think>It is \boxed{2}. The answer is right for n = 3.", "2"),
        (r"so \boxed{1}?</think>It comes to 2.", "2"),
        (r"analysisTry \boxed{1}.assistantfinalIt is 2.", "2"),
        ("\\boxed{1} was a slip.\nFinal answer: 2", "2"),
        ("\\boxed{1}\n#### 2. Check\nIt holds.", "1"),
        ("**Final Answer**\n\\[\n2\\sqrt{3}\n\\]", r"2\sqrt{3}"),
        ("**Answer:** $1,250 a month for 3 months.", "1,250"),
        ("The answer is $x + 1$. We checked 3 cases.", "x + 1"),
        ("The answer is $1$ and $2$.", "1, 2"),
        ("The answer is 5 or 6.", "5 or 6"),
        ("The answer is eighteen.", "18"),
        ("2 + 2 = 4\n#### 4", "4"),
        ('{"answer": 12, "confidence": 0.9}', "12"),
        ("<answer>12</answer>", "12"),
        ("42\nConfidence: 90%", "42"),
        ("42. I am 90% sure.", "42"),
        ("17 + 25 = 42", "42"),
        ("17 + 25 = 42 apples in 2 boxes.", "42"),
        ("The sum of 17 and 25 is 42.", "42"),
        ("So the total is **42** after 3 days.", "42"),
        ("It falls to -3.5 degrees.\nHope this helps!", "-3.5"),
        ("So the side is \\(3\\sqrt{2}\\) cm.", r"3\sqrt{2}"),
        ("She pays $5 and he pays $7.", "7"),
        ("Final answer: In 4 weeks, Tom earns $240.", "240"),
        ("**Answer:** After selling 5 apples, John has **12 apples** left.", "12"),
        ("Answer: He sold 5 and has **12**", "12"),
        ("\\boxed{18}\n\n**Answer:** She needs 2 days for it.", "18"),
        ("Final answer: 18 (since 16 - 3 - 4 = 9 eggs at $2)", "18"),
        ("Final answer: 18 (9 x 2)", "18"),
        ("Final answer: 2 (3/4)", "2 (3/4)"),
        ("Final answer: 2 (x + 1)", "2 (x + 1)"),
        ("\\boxed{12}\n\nA: 3 apples\nB: 9 apples", "12"),
        ("A: 3 apples\nB: 9 apples\nTogether they have 12.", "12"),
        ("The total is 42. My confidence is 90%.", "42"),
        ("The total is 42.\nConfidence:\n90%", "42"),
        ("42\nConfidence: 90%. I checked it 3 times.", "42"),
        (r"Final answer: 3\pi inches", r"3\pi"),
        ("Final answer: 2^10 ways", "2^10"),
        ("Final answer: 4π square units", "4π"),
        ("The side is 1 + 2√3 units.", "1 + 2√3"),
        ("Final answer: 1 hour 30 minutes", "1 hour 30 minutes"),
        ("I cannot tell.", None),
        ("No one can tell.", None),
        (r"<think>It is \boxed{4}", None),
        ("<think>It is 4.</think>", None),
        ("", None),
    ],
)
def test_math(response, answer):
    assert extract_answer(response, "math") == answer


def test_a_number_from_the_question_is_not_the_conclusion():
    assert extract_answer("Sam has 9 left after eating 3.", "math", question="Sam eats 3 of 12.") == "9"
    assert extract_answer("Answer: Sam ate 3 and has 9.", "math", question="Sam eats 3 of 12.") == "9"


@pytest.mark.parametrize("grader", GRADERS)
@pytest.mark.parametrize("response", ["So we get 4 and then", r"\boxed{4", "The answer is 4", "Yes, B, as"])
def test_a_truncated_response_is_not_rescued(response, grader):
    assert extract_answer(response, grader, truncated=True) is None


@pytest.mark.parametrize("response", [r"\boxed{4}. Next, \boxed{5", "The answer is 4.\nThe answer is"])
def test_a_truncated_response_keeps_an_answer_that_it_completed(response):
    assert extract_answer(response, "math", truncated=True) == "4"


def test_the_papers_rule_looks_inside_thinking_and_keeps_the_spelling():
    assert last_box(r"<think>\boxed{\dfrac12} or") == r"\dfrac12"
    assert last_box("The answer is 4.") is None


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        (" Paris\n", "Paris"),
        ("Lyon is large, but not the capital.\nFinal answer: **Paris**\nConfidence: 80%", "Paris"),
        (r"\boxed{\text{Paris}}", "Paris"),
        ('{"Answer": "Paris", "Confidence": 0.9}', "Paris"),
        ("A: Paris", "Paris"),
        ("Final answer: Paris\n\nQ: Who wrote Hamlet?\nA: Shakespeare", "Paris"),
        ("Confidence: 90%. Paris is the capital.", "Paris is the capital."),
        ("Business confidence: it fell in 2008.", "Business confidence: it fell in 2008."),
        ("Paris. Confidence:", "Paris."),
        ("The answer is St. Louis. Chicago came later.", "St. Louis."),
        ("Confidence: 80%", None),
    ],
)
def test_short(response, answer):
    assert extract_answer(response, "short") == answer


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("Yes", "yes"),
        ("**No**, although some say yes.", "no"),
        ("No it is not", "no"),
        ("Final answer: No (too big)", "no"),
        ("**No** it can't", "no"),
        ("No bird has teeth, so yes.", "yes"),
        ("That is not true.", "no"),
        ("Yes at first sight.\nFinal answer: False", "no"),
        ("No one knows.", None),
        ("Yes and no.", None),
    ],
)
def test_yes_no(response, answer):
    assert extract_answer(response, "yesno") == answer


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("b", "B"),
        ("(C) neon", "C"),
        ("B. Carbon dioxide, not option C.", "B"),
        ("Option A is a solid. The correct answer is (B).", "B"),
        (r"\boxed{\text{D}}", "D"),
        ("A plant takes in carbon dioxide.", "B"),
        ("I would pick D", "D"),
        ("Answer: B\n\nExplanation:\nA: red is wrong.", "B"),
        ("A: B", "B"),
        ("A is wrong because of x. B is correct.", "B"),
        ("The correct option is B, not option A.", "B"),
        ("A or B", None),
        ("A. carbon\nB. carbon dioxide\nC. neon", None),
        ("F", None),
    ],
)
def test_choice(response, answer):
    assert extract_answer(response, "choice", question=QUESTION) == answer


@seeded
@given(st.text(), st.recursive(st.text("x1+^", min_size=1), lambda inner: inner.map("f{{{}}}".format)))
def test_a_closing_box_is_found_after_any_thinking(thinking, content):
    assert extract_answer(f"<think>{thinking}</think>So \\boxed{{{content}}}.", "math") == content


@seeded
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=25).map("".join), st.booleans())
def test_any_response_gives_text_or_nothing(response, truncated):
    for grader in GRADERS:
        answer = extract_answer(response, grader, truncated, QUESTION)
        assert answer is None or answer.strip()


@pytest.mark.parametrize("piece", PIECES)
def test_a_response_that_loops_is_read_in_bounded_time(piece):
    """A pattern that backtracks would take hours on these."""
    response = piece * 10_000
    for grader in ("math", "yesno", "choice", "json"):
        assert len(extract_answer(response, grader) or "") <= len(response)
    assert parse_confidence(response) is None
