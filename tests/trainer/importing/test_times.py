import datetime
import time
import zoneinfo

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextpick.errors import UserError
from nextpick_trainer.importing.times import TimeColumn
from tests.trainer.importing.store import HEADER, LOG, MARCH_FIRST, as_csv

FIFTEENTH = MARCH_FIRST + 14 * 86_400  # a Friday, at 08:00 UTC


def read(*texts: str, form=None, zone=datetime.UTC) -> list[float]:
    column = TimeColumn(form, zone)
    column.see(pa.array(texts), "log.csv")
    column.settle()
    return column.read(pa.array(texts))[0].tolist()


def dated(pattern: str, rows=LOG) -> list[tuple]:
    moments = (datetime.datetime.fromtimestamp(row[3], datetime.UTC) for row in rows)
    return [(*row[:3], m.strftime(pattern)) for row, m in zip(rows, moments, strict=True)]


@pytest.mark.parametrize(
    "text",
    [
        *(f"{FIFTEENTH}{tail}" for tail in ("", ".0", ",0", "000", "000000", "000000000")),
        "1,710,489,600",
        "20240315080000",
        "202403150800",
        "20240315T080000Z",
        "2024-03-15T08:00:00Z",
        "2024-03-15 08:00:00.000 UTC",
        "2024-03-15T13:30:00+05:30",
        "2024-03-15 03:00:00 -0500",
        "2024-03-15 09:00:00+01",
        "2024/3/15 8:00",
        "15.03.2024 08:00",
        "15.03.2024 08.00",
        "15.03.2024, 08:00:00",
        "3/15/2024 8:00 AM",
        "3/15/24 8:00",
        "15 Mar 2024 08:00",
        "15-MAR-24 08:00",
        "March 15th, 2024 at 8:00 am",
        "Fri, 15 Mar 2024 09:00:00 +0100",
        "Fri Mar 15 08:00:00 UTC 2024",
        "Fri Mar 15 2024 09:00:00 GMT+0100 (Central European Standard Time)",
        "15/Mar/2024:08:00:00 +0000",
    ],
)
def test_the_usual_spellings_of_a_time_are_read(text):
    assert read(text) == [FIFTEENTH]


def test_a_point_in_the_clock_is_not_a_fraction():
    assert read("2024-03-15 08.30") == [FIFTEENTH + 1_800]


def test_dates_with_no_separators_are_not_taken_for_unix_times():
    with pytest.raises(UserError, match="--date-format"):
        read("01032024", "15032024")
    assert read("15032024", form="%d%m%Y") == [FIFTEENTH - 8 * 3600]


def test_noon_and_midnight_are_told_apart():
    midnight, noon = read("3/15/2024 12:00 AM", "3/15/2024 12:00 PM")
    assert (midnight, noon) == (FIFTEENTH - 8 * 3600, FIFTEENTH + 4 * 3600)


def test_timezone_follows_summer_time_and_yields_to_an_offset():
    texts = ("2024-03-15 09:00", "2024-04-14 10:00", "2024-03-15 08:00Z")
    expected = [FIFTEENTH, FIFTEENTH + 30 * 86_400, FIFTEENTH]
    assert read(*texts, zone=zoneinfo.ZoneInfo("Europe/Berlin")) == expected


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(
        st.datetimes(datetime.datetime(1990, 1, 1), datetime.datetime(2026, 1, 1)), min_size=1
    ),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m-%d-%y", "%Y/%m/%d", "%d %b %Y"]),
    st.sampled_from([" %H:%M:%S", " %I:%M:%S %p", "T%H:%M:%S"]),
)
def test_dates_are_read_rightly_or_not_at_all(moments, day, clock):
    texts = [moment.strftime(day + clock) for moment in moments]
    expected = [m.replace(microsecond=0, tzinfo=datetime.UTC).timestamp() for m in moments]
    assert read(*texts, form=day + clock) == read(*texts, form=day) == expected
    try:
        assert read(*texts) == expected
    except UserError as error:
        assert "--date-format" in str(error)
        assert "%y" in day or all(moment.day <= 12 for moment in moments)


@pytest.mark.parametrize(
    "texts", [["03/01/2024", "04/01/2024"], ["13/01/2024", "01/13/2024"], ["24-03-15", "24-03-16"]]
)
def test_the_order_of_day_and_month_is_never_guessed(texts):
    with pytest.raises(UserError, match="--date-format day-first"):
        read(*texts)


def test_ambiguous_dates_store_nothing_until_the_flag_settles_them(store):
    content = as_csv(dated("%m/%d/%Y %H:%M", LOG[:4]))
    assert "--date-format month-first" in store.refusal(content)
    store.load(content, "--date-format=month-first")
    assert store.events() == LOG[:4]


def test_one_daily_file_settles_the_order_for_the_others(store):
    store.file(as_csv(dated("%d/%m/%Y %H:%M", LOG[:4])), "days/1.csv")
    store.file(as_csv(dated("%d/%m/%Y %H:%M", LOG[4:])), "days/2.csv")
    store.load(store.folder / "days")
    assert store.events() == LOG


def test_dates_with_no_year_say_so(store):
    assert "the year is missing" in store.refusal(as_csv(dated("%m-%d")))


def test_spreadsheet_day_numbers_are_not_taken_for_1970(store):
    content = as_csv([(*row[:3], row[3] / 86_400 + 25_569) for row in LOG])
    assert "--date-format spreadsheet" in store.refusal(content)
    store.load(content, "--date-format=spreadsheet")
    assert store.events() == LOG


def test_a_date_column_and_a_time_column_are_joined(store):
    rows = [(*row[:3], *row[3].split()) for row in dated("%d.%m.%Y %H:%M")]
    store.load(as_csv(rows, (*HEADER[:3], "Date", "Time")))
    assert store.events() == LOG


def test_a_log_with_no_times_keeps_its_order_and_is_known_again(any_store):
    rows = [row[:3] for row in LOG]
    any_store.load(as_csv(rows, HEADER[:3]))
    assert "0 stored" in any_store.load(as_csv(rows, HEADER[:3], delimiter=";"))
    assert "2 stored" in any_store.load(as_csv(rows[:2], HEADER[:3]))
    times = [moment for (moment,) in any_store.events("timestamp")]
    assert any_store.events(*HEADER[:3]) == rows + rows[:2]
    assert times == sorted(set(times)) and abs(times[0] - time.time()) < 60


def test_a_time_a_little_ahead_means_now_and_is_stored_once(store):
    content = as_csv([("u", "i", "view", time.time() + 3_600)])
    store.load(content)
    [(stored,)] = store.events("timestamp")
    assert time.time() - 60 < stored <= time.time()
    time.sleep(1)  # into another second, which is another key
    assert "0 stored, 1 already present" in store.load(content)
