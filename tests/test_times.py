from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opsd.errors import UsageError
from opsd.processing import keys
from opsd.times import floor_hour, floor_month, format_time, hours, months, parse_time

moments = st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1), timezones=st.just(UTC))
spans = st.timedeltas(timedelta(0), timedelta(days=70))


@given(moments, spans, spans)
def test_adjoining_ranges_share_no_hour_and_lose_none(start, first, second):
    middle, end = start + first, start + first + second
    expected = [hour for hour in pd.date_range(pd.Timestamp(start).ceil("h"), end, freq="h") if hour < end]
    assert [*hours(start, middle), *hours(middle, end)] == expected


@given(moments, spans.filter(bool))
def test_months_are_those_that_a_range_touches(start, span):
    last = start + span - timedelta.resolution
    expected = pd.period_range(f"{start:%Y-%m}", f"{last:%Y-%m}", freq="M")
    assert [f"{month:%Y-%m}" for month in months(start, start + span)] == list(map(str, expected))


@given(moments)
def test_a_slot_comes_back_from_its_text_and_its_keys(moment):
    hour, month = floor_hour(moment), floor_month(moment)
    assert parse_time(format_time(hour)) == keys.slot_of(keys.scene_key("profiles", "", hour)).slot == hour
    key = keys.product_key("stations", "T_r1_2", month)
    assert (keys.slot_of(key).slot, keys.origin_of(keys.revision_key(key, 12))) == (month, (key, 12))


@pytest.mark.parametrize(
    "text", ["2025-01-15T20:00+08:00", "2025-01-15 12:00", "20250115T1200Z", "2025-01-15T12"]
)
def test_a_time_is_utc_unless_it_has_an_offset(text):
    assert parse_time(text) == datetime(2025, 1, 15, 12, tzinfo=UTC)


@pytest.mark.parametrize("text", ["", "15/01/2025", "2025-02-30", "0001-01-01T00:00+08:00"])
def test_other_text_is_a_usage_error(text):
    with pytest.raises(UsageError):
        parse_time(text)
