from datetime import UTC, datetime

from opsd.times import HOUR
from tests.daemon.arrivals import expected, real_arrivals, replay

DAY = datetime(2020, 7, 24, tzinfo=UTC)


def test_a_real_day_of_late_and_repeated_files_gives_each_hour_its_scan_once(real_data, tmp_path):
    arrivals = [arrival for arrival in real_arrivals(real_data) if DAY <= arrival.sent < DAY + 30 * HOUR]
    scans, missing = replay(arrivals, tmp_path)
    assert (scans, missing) == expected(arrivals)
    # Read off the list: nothing came for 04:00, and the scans of 06:00 came late and in the worst order.
    assert [f"{start:%H:%M}" for start in scans[DAY + 6 * HOUR]] == ["06:15", "05:45", "06:00"]
    assert {DAY + 4 * HOUR, DAY + 6 * HOUR} <= missing
    assert DAY + 4 * HOUR not in scans
