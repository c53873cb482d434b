"""`choice`: the letter of an option, or of each option where several must be chosen."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import pyarrow as pa

from calib.grading.equivalence import form_of
from calib.grading.hedges import without_asides
from calib.grading.languages import AND, ANSWER, IS, OR
from calib.grading.markers import both_ends, marked_answers
from calib.grading.notation import without_markup
from calib.grading.protocol import Method, Verdict, refuse_unread_gold
from calib.grading.terms import terms
from calib.questions.choices import read_choices
from calib.traces.schema import Status

_ASKS_FOR_ONE = re.compile(
    r"\b(?:which|what|who)(?: \w+){0,4} (?:is|was|has|does)\b|\b(?:name|pick|choose|select) "
    r"(?:one|any|an?)\b",
    re.I,
)
_ASKS_FOR_ALL = re.compile(
    r"\b(?:(?:select|choose|mark|check|pick|list) (?:all|every|two|three)|that apply|or more)\b", re.I
)
_ASKS_FOR_WRONG = re.compile(r"\b(?:not|except|incorrect|false|wrong|untrue)\b", re.IGNORECASE)

_NOUN = r"(?i:(?:option|choice|letter|statement)s? )"
_LETTER = (
    rf"{_NOUN}?(?:\((?P<bracketed>[A-Za-z])\)|(?<![A-Za-z\d°'])(?P<capital>[A-Z])(?![A-Za-z\d]"
    r"|['\u2019.-][a-zA-Z])\)?)"
    rf"|(?:{_NOUN}|^\W*(?=.[.)]))(?P<small>[a-z])\b\)?"
)
_WORD_FOLLOWS = re.compile(rf" (?!{IS}|{AND}|{OR}|because|since|as\b|seems|fits|looks|was)[a-z]")  # "A plant"
_LISTED = re.compile(
    rf"(?:[\s,;&+'\"•.:()-]|{AND}|as well as|the |(?P<hedge>/|{OR}(?: maybe| perhaps| possibly)?))*+"
)
_OWN_CLAUSE = re.compile(r" is (?:wrong|incorrect|not)\b|[不错]")  # "C, A is wrong" lists nothing
_SENTENCE_BREAK = re.compile(r"(?<!i\.e)[.!?。](?:\s|$)|\n")
_LOOKALIKES = str.maketrans("\u0410\u0412\u0421\u0415", "ABCE")  # Cyrillic

# What the words before and after an option say of it.
_DENIED = re.compile(
    r"(?:\b(?:not|never|neither|nor|than|unlike|instead of|except|rul\w+ out|eliminat\w+"
    r"|exclud\w+|reject\w*)|n't)"
    r"(?: (?:be|the|an?|about|think|it|is|it's|sure|choose|pick))* $"
    r"|\b(?:I doubt|unclear|tempt\w+ to)\b(?:(?!\bbut\b)[^,])*$",
    re.IGNORECASE,
)
_WRONG = re.compile(
    r"(?:[^,;]{0,30}?|.{0,40}\b(?:but|though|yet|which)\b[^,;]{0,20}?)"
    r"(?:\b(?:wrong|incorrect|mistaken?|no$|false|ruled out|eliminated|excluded|distractor|unlikely"
    r"|cannot|falsch|falsa|faux)\b"
    r"|(?:\b(?:is|are|does|do|can)(?: \w+ly)? not|n't)\b)(?<!\bit's)",
    re.IGNORECASE,
)
_ADVERBS = r"(?:[\s:,]|\b(?:most|\w+ly|therefore|thus|then|the|an?|be|with|to|for|both)\b)*$"
_CHOSEN = re.compile(
    rf"(?:\b(?:{ANSWER}|choose|pick|select|go|going|say|guess"
    rf"|(?:answers?|options?|choices?|ones?)(?: (?:is|are|would|must)|:))\b:?|选择?){_ADVERBS}",
    re.IGNORECASE,
)
_PRAISED = re.compile(
    r" (?:(?:is|are|seems|looks|must be|would be)(?: the| an?| \w+ly| most| both| all| only)* "
    r"(?:correct|right|best|good|true|answer|likely|one$)|fits|matches)\b"
    r"|.*(?:[,:\u2013\u2014-] [Cc]orrect\W*$|[✓✔✅])"
)
_CONCLUDED = re.compile(
    rf"(?:{IS}|\b(?:be|was|so|thus|therefore|hence|match\w*|correspond\w*|leav\w+|it's)\b"
    rf"|[:→]|i\.e\.){_ADVERBS}",
    re.I,
)
_ENDS_CLAUSE = re.compile(r"\s*(?:$|[,;:(\u2013\u2014-]|because\b|since\b|as\b|です|입니다)")


class _Mention(NamedTuple):
    """Options that are named together, with the rest of their sentence."""

    letters: frozenset[str]
    is_hedged: bool
    before: str
    after: str
    opens: bool


class Choice(Method):
    def extract(self, text: str, truncated: bool, question: str) -> str | None:
        marks = marked_answers(text, truncated, replies=False)
        for marked in sorted(marks, key=lambda mark: mark.is_boxed and "=" in mark.text):  # a formula is last
            if not marked.text:
                return None
            if letters := read_letters(marked.text, question):
                return letters
        return None if truncated else read_letters(text, question, is_marked=False)

    def read(self, text: str, question: str) -> str | None:
        return read_letters(text, question)

    def compare(self, answer: str, golds: tuple[str, ...], question: str) -> Verdict:
        """Several gold letters must all be chosen, unless the question asks for one."""
        wanted = {letters for gold in golds if (letters := read_letters(gold, question))}
        if not wanted:
            return Status.GRADER_ERROR
        if all(len(letters) == 1 for letters in wanted):
            alternatives = _ASKS_FOR_ONE.search(question) and not _ASKS_FOR_ALL.search(question)
            wanted = wanted if alternatives else {", ".join(sorted(wanted))}
        return read_letters(answer, question) in wanted

    def check_gold(self, table: pa.Table, source: str) -> None:
        refuse_unread_gold(self, table, source, "the letter or the text of an option")


def read_letters(text: str, question: str, is_marked: bool = True) -> str | None:
    """`B`, or `A, C`: what the text chooses, by letter or in an option's words. A mention is no choice."""
    choices = read_choices(question)
    letters = set(choices or "ABCDEFGHIJ")
    text = both_ends(text)
    plain = re.sub(
        r"\*+|(?<!\w)_+|_+(?!\w)|`|^A: (?=\S+$)", "", without_markup(unicodedata.normalize("NFKC", text))
    )
    alone = re.sub(r"^\W+|(?<=\w)\W+$", "", plain)
    alone = alone if alone in letters else alone.translate(_LOOKALIKES)
    if alone.upper() in letters:
        return alone.upper()
    if len(exact := [letter for letter in choices if form_of(choices[letter]).key == form_of(text).key]) == 1:
        return exact[0]
    together = re.sub(r"[ ,'\"]", "", alone.upper() if "," in alone else alone)
    if together and letters.issuperset(together) and len(set(together)) == len(together):
        return ", ".join(sorted(together))
    chosen = _chosen(list(_mentions(without_asides(plain), choices)), question, is_marked)
    if len(chosen) > 1 and "\n" in plain and not (is_marked or _ASKS_FOR_ALL.search(question)):
        return None  # it only copies the options
    return ", ".join(sorted(chosen)) or None


def _chosen(mentions: list[_Mention], question: str, is_marked: bool) -> frozenset[str]:
    stem = question.partition("\nA")[0]
    seeks_wrong, seeks_all = _ASKS_FOR_WRONG.search(stem), _ASKS_FOR_ALL.search(question)
    standing: list[tuple[int, _Mention]] = []
    for mention in mentions:
        if _DENIED.search(mention.before) or (not seeks_wrong and _WRONG.match(mention.after)):
            standing = [pair for pair in standing if pair[1].letters != mention.letters]
        elif strength := _strength(mention, stem, is_marked):
            standing.append((strength, mention))
    strongest = max((strength for strength, _ in standing), default=0)
    best = [mention for strength, mention in standing if strength == strongest]
    if seeks_all and not any(mention.is_hedged for mention in best):
        return frozenset().union(*(mention.letters for mention in best))
    is_open = strongest < 3 and len({mention.letters for mention in best}) != 1
    return frozenset() if is_open or best[-1].is_hedged else best[-1].letters


def _strength(mention: _Mention, stem: str, is_marked: bool) -> int:
    """How plainly an option is chosen; 0 if it is only spoken of."""
    ends = _ENDS_CLAUSE.match(mention.after)
    if is_marked and re.fullmatch(rf"\W*{_ADVERBS}", mention.before) and mention.opens:
        return 5
    if _CHOSEN.search(mention.before) or _PRAISED.match(mention.after):
        return 4
    if mention.opens and ends and not mention.before.strip():
        return 3
    if ends and _CONCLUDED.search(mention.before):
        return 2
    said = terms(f"{mention.before} {mention.after.partition(', not')[0]}")
    repeated = sum(term in terms(stem) for term in said)  # a sentence that answers echoes its question
    is_symbol = re.search(r"[=^/\d] ?$", mention.before) or re.match(
        r" ?[=^/]", mention.after
    )  # `5 C`, `F/A`
    describes = re.match(r",? is an? ", mention.after)  # "is a gas" fits any option, so it needs more
    return int((is_marked and not is_symbol) or 0 < repeated >= (len(said) + bool(describes)) / 2)


def _mentions(text: str, choices: Mapping[str, str]) -> Iterator[_Mention]:
    runs: list[list[re.Match[str]]] = []
    for match in _pattern(tuple(choices.items())).finditer(text):
        is_word = match[0] in ("A", "I") and _WORD_FOLLOWS.match(text, match.end())
        if _letter(match) not in (choices or "ABCDEFGHIJ") or is_word or text.startswith("?", match.end()):
            continue
        if runs and _continues(runs[-1][-1], match):
            runs[-1].append(match)
        else:
            runs.append([match])
    # Going through the options, a line for each, opens with none of them.
    reviews = len(set(re.findall(r"^[^\w\n]*([A-Z])[.:)] ", text, re.MULTILINE))) > 1
    for index, run in enumerate(runs):
        start = runs[index - 1][-1].end() if index else 0
        end = runs[index + 1][0].start() if index + 1 < len(runs) else len(text)
        joints = [_LISTED.fullmatch(text, one.end(), other.start()) for one, other in pairwise(run)]
        yield _Mention(
            letters=frozenset(map(_letter, run)),
            is_hedged=any(joint and joint["hedge"] for joint in joints) and len(set(map(_letter, run))) > 1,
            before=_SENTENCE_BREAK.split(text[start : run[0].start()])[-1][-200:],
            after=_SENTENCE_BREAK.split(text[run[-1].end() : end])[0],
            opens=index == 0
            and not _SENTENCE_BREAK.search(text, 0, run[0].start())
            and not (reviews and len(runs) > 1),
        )


def _continues(last: re.Match[str], match: re.Match[str]) -> bool:
    """As in `B. Mercury` or `A and C`."""
    between = match.string[last.end() : match.start()]
    same = _letter(last) == _letter(match)
    if between.strip() == "," and not same and _OWN_CLAUSE.match(match.string, match.end()):
        return False
    return bool(_LISTED.fullmatch(between)) and "\n\n" not in between and (same or "." not in between)


def _letter(match: re.Match[str]) -> str:
    name = match.lastgroup or ""
    return name if len(name) == 1 else match[name].upper()


@lru_cache(maxsize=256)
def _pattern(choices: tuple[tuple[str, str], ...]) -> re.Pattern[str]:
    """Longer options come first, so that "carbon dioxide" does not also name "carbon"."""
    spelled = {letter: " ".join(without_markup(option).rstrip(".").split()) for letter, option in choices}
    options = [
        rf"(?<![A-Za-z\d.-])(?P<{letter}>(?i:{re.escape(said)}))(?![A-Za-z\d]|[.,]\d)"
        for letter, said in sorted(spelled.items(), key=lambda option: -len(option[1]))
        if said and not re.fullmatch("[A-Za-z]", said)
    ]
    return re.compile("|".join([*options, _LETTER]))
