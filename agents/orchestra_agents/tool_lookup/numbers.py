"""The numbers that a request gives, in digits or in English words."""

from __future__ import annotations

import re
from decimal import Decimal

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth"
_WORDS: dict[str, int | str] = {
    **{word: value for value, word in enumerate(_SMALL.split())},
    **{word: 10 * value for value, word in enumerate(_TENS.split(), 2)},
    **{word: value for value, word in enumerate(_ORDINALS.split(), 1)},
    **{"once": 1, "single": 1, "twice": 2, "double": 2, "pair": 2, "couple": 2, "dozen": 12},
    **{"half": "0.5", "hundred": 100, "thousand": 1000, "million": 10**6},
}
_SCALES = {"hundred": 2, "k": 3, "thousand": 3, "m": 6, "million": 6, "b": 9, "billion": 9}
_SCALES |= {"trillion": 12, "%": -2, "percent": -2}

_NUMBER = re.compile(
    rf"""
    (?: (?P<digits> (?:(?<![\w)])-)?
                    (?: \d{{1,3}}(?:,\d{{3}}){{1,8}}(?!\d) | \d{{1,30}} | (?<!\w)(?=\.\d) )
                    (?:\.\d{{1,30}})? (?:e[-+]?\d{{1,2}}(?!\d))? )
        (?: \s*[x×*]\s*10\^\(?(?P<power>-?\d{{1,2}})\)? )?
      | \b (?:(?P<tens>{_TENS.replace(" ", "|")})[ -](?=(?:{"|".join(_SMALL.split()[1:10])})\b))?
        (?P<word>{"|".join(_WORDS)}) \b )
    (?: \s?(?P<scale>%|(?:{"|".join(word for word in _SCALES if word != "%")})\b) )?
    """,
    re.IGNORECASE | re.VERBOSE,
)
_POWER_OF_A_UNIT = re.compile(r"(?<=[A-Za-z])\^-?\d+")  # m^3 gives no 3
# "The next week" gives a duration: one week, or seven days.
_PERIOD = re.compile(
    r"\b(?:a|an|next|last|past|per|this) (hour|day|week|month|year|decade)\b", re.I
)
_PERIOD_PARTS = {"hour": 60, "day": 24, "week": 7, "month": 30, "year": 12, "decade": 10}


def find_numbers(text: str) -> list[set[Decimal]]:
    """For each mention of a number, the values that it may stand for: 5% is 5 or 0.05."""
    mentions = []
    for match in _NUMBER.finditer(_POWER_OF_A_UNIT.sub("", text)):
        if match["word"]:
            value = Decimal(_WORDS.get(match["word"].lower(), 0))
            value += Decimal(_WORDS.get((match["tens"] or "").lower(), 0))
        else:
            value = Decimal(match["digits"].replace(",", "")).scaleb(int(match["power"] or 0))
        scale = (match["scale"] or "").lower()
        # A small m is metres, and b is bytes.
        is_unit = match["scale"] in ("m", "b")
        mentions.append({value, value.scaleb(0 if is_unit else _SCALES.get(scale, 0))})
    for period in _PERIOD.findall(text):
        mentions.append({Decimal(1), Decimal(_PERIOD_PARTS.get(period.lower(), 1))})
    return mentions
