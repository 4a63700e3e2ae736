"""Reading one cell of text as a number, a date or a time. Each reader returns NaN for text that is not one."""

import re
import unicodedata
from functools import lru_cache
from math import inf, nan

import pandas as pd

_CURRENCY = re.compile(
    r" ?(?:(?:US|[ACR]|AU|CA|HK|NZ)?[$€£¥₹₩₽₺₪₫₴₦฿]|(?<![^\W\d])(?:kr\.?|zł|Kč|Rs\.?|Fr\.|(?i:usd|eur|euros?|gbp)|"
    r"JPY|CNY|RMB|CHF|CAD|AUD|NZD|HKD|SGD|INR|KRW|SEK|NOK|DKK|PLN|CZK|HUF|RUB|TRY|BRL|MXN|ZAR|AED)(?![^\W\d])) ?"
)
_UNIT = r"(?: ?(?P<unit>%|°|°?[^\W\d_]{1,12}[23]?(?:/[^\W\d_]{1,8}[23]?)?)\.?)?"
_NUMBERS = {
    spelling: re.compile(
        rf"(?P<sign>[-+]?)(?=[{mark}]?[0-9])"
        rf"(?P<whole>[1-9][0-9]{{0,2}}(?:[{group} '’][0-9]{{3}})+|[1-9][0-9]?(?:,[0-9][0-9])+,[0-9]{{3}}|[0-9]*)"
        rf"(?:[{mark}](?P<part>[0-9]*))?(?P<power>[eE][-+]?[0-9]+)?{_UNIT}"
    )
    for spelling, mark, group in [("point", ".", ","), ("comma", ",", ".")]
}
_NOT_DIGITS = str.maketrans("", "", "., '’")
_TRUTH = {"true": 1.0, "false": 0.0}
_DAY = 86_400

# The size of units that one column may mix. "m" is settled by the unit that it is converted to.
_FAMILIES = [
    {unit: size for names, size in family.items() for unit in names.split("|")}
    for family in (
        {"": 1, "k": 1e3, "m|mn|million": 1e6, "b|bn|billion": 1e9},
        {"mg": 1e-3, "g|gram": 1, "kg": 1e3, "t": 1e6, "oz": 28.349523125, "lb|pound": 453.59237},
        {"mm": 1e-3, "cm": 1e-2, "m": 1, "km": 1e3, "in|inch|inche": 0.0254, "ft|feet": 0.3048, "mi|mile": 1609.344},
        {"ml": 1e-3, "cl": 1e-2, "dl": 0.1, "l": 1},
        {"b|byte": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12},
        {"ms": 1e-3, "s|sec|second": 1, "min|minute": 60, "h|hr|hour": 3600, "d|day": _DAY, "wk|week": 7 * _DAY}
        | {"mo|month": 365.25 / 12 * _DAY, "y|yr|year": 365.25 * _DAY},
    )
]

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_YEAR = r"(?:1[6-9]|2[01])\d\d"
_DAY_AND_MONTH = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)((?:,? |T).*)?")
_SHORT_MONTH = re.compile(rf"(?i)({_MONTH})-(\d\d)")  # As a spreadsheet saves 2024-03.
_QUARTER = re.compile(rf"(?i)Q([1-4])[ -]({_YEAR})|({_YEAR})[ -]?Q([1-4])")
_DATE = re.compile(
    rf"(?i)\d{{4}}[-/.]\d\d?[-/.]\d\d?(?:[ T].*)?|{_YEAR}[-/]\d\d|\d\d?/{_YEAR}"
    rf"|[\w,. -]*{_MONTH}.*\d{{4}}.*|\d\d?[- ]{_MONTH}[- ]\d\d(?: .*)?"
)
_TIME = re.compile(r"(?i)(\d{1,3})(?::([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?|(?= ?[ap]))(?: ?([ap])\.?m\.?)?")
_LONGEST = 48  # No number or date is longer, so prose is passed over at once.


def quantity(text: str, spelling: str) -> tuple[float, str]:
    """A number, with a decimal "point" or "comma", and its unit. A currency is dropped, and 50% is 0.5.

    Examples
    --------
    >>> quantity("(1.234,5 €)", "comma"), quantity("3 Years", "point")
    ((-1234.5, ''), (3.0, 'year'))
    """
    if len(text) > _LONGEST:
        return nan, ""
    if not (match := _NUMBERS[spelling].fullmatch(text)) or match["unit"]:
        text = _CURRENCY.sub("", unicodedata.normalize("NFKC", text).replace("−", "-").replace("–", "-"))
        if text[:1] + text[-1:] == "()" or text.endswith("-"):  # As accountants write a loss.
            text = "-" + text[text[0] == "(" : -1]
        if not (match := _NUMBERS[spelling].fullmatch(text)):
            return _TRUTH.get(text.lower(), nan), ""
    sign, whole, part, power, unit = match.groups("")
    value, unit = float(f"{sign}{whole.translate(_NOT_DIGITS)}.{part}{power}"), unit.lower()
    if abs(value) == inf:
        return nan, ""
    return (value / 100, "") if unit == "%" else (value, unit.removesuffix("s") if len(unit) > 2 else unit)


def number(text: str, spelling: str, unit: str = "") -> float:
    """A number in `unit`. A bare one is taken to be in it already."""
    value, found = quantity(text, spelling)
    return value if found in (unit, "") else value * ratio(found, unit)


def ratio(unit: str, base: str) -> float:
    """How many of `base` make one `unit`."""
    return next((each[unit] / each[base] for each in _FAMILIES if unit in each and base in each), nan)


def date(text: str, spelling: str) -> float:
    """Seconds since 1970 in UTC, for a date that is "day-first" or "month-first" wherever its year is not first.

    Examples
    --------
    >>> date("2/1/70", "day-first"), date("Jan 1970", "day-first")
    (86400.0, 0.0)
    """
    if len(text) > _LONGEST:
        return nan
    # Rewriting to year-month-day keeps the parser from swapping day and month when one order fails.
    if match := _DAY_AND_MONTH.fullmatch(text):
        first, mark, second, year, time = match.groups("")
        # 1.2.10 is a version, and no country puts the month first with full stops.
        if mark == "." and (spelling != "day-first" or len(first + second + year) < 6):
            return nan
        day, month = (first, second) if spelling == "day-first" else (second, first)
        return _instant(f"{_full(year)}-{month:0>2}-{day:0>2}{time.lstrip(',')}") if int(month) <= 12 else nan
    if match := _SHORT_MONTH.fullmatch(text):
        return _instant(f"{match[1]} {_full(match[2])}")
    if match := _QUARTER.fullmatch(text):
        return _instant(f"{match[2] or match[3]}-{3 * int(match[1] or match[4]) - 2:02}")
    return _instant(text) if _DATE.fullmatch(text) else nan


def _full(year: str) -> str:
    return year if len(year) == 4 else ("20" if year < "60" else "19") + year


@lru_cache(4096)  # A column is tried in both spellings before it is read.
def _instant(text: str) -> float:
    try:
        return pd.Timestamp(text).timestamp()
    except ValueError, OverflowError:
        return nan


def time(text: str) -> float:
    """Seconds since midnight, or in a span of hours and minutes.

    Examples
    --------
    >>> time("14:35"), time("2:35 PM")
    (52500.0, 52500.0)
    """
    if not (match := _TIME.fullmatch(text)):
        return nan
    hours, minutes, seconds = (float(part) for part in match.groups("0")[:3])
    if half := match[4]:
        hours = hours % 12 + 12 * (half in "pP") if hours <= 12 else nan
    return 3600 * hours + 60 * minutes + seconds
