import datetime

from fumehood.report.html import startup, timeline
from tests.report.samples import bench, collect, edit, frozen


def chart_of(document):
    scan = collect(document).scans[0].document
    return timeline.chart(scan.pins[0], scan.releases["firecracker"])


def test_equal_ratios_are_equal_distances():
    run = edit(bench(), "timings.0.cold_start.median_ms", 1000)
    (chart,) = startup.charts(collect(edit(run, "timings.0.second_start.median_ms", 100)))
    assert chart.ticks == [(0, "10 ms"), (50, "100 ms"), (100, "1 s")]
    assert {name: point.at for name, point in chart.rows[0].points.items()} == {
        "cold": 100,
        "second": 50,
    }


def test_the_exposure_starts_where_the_pin_steps_up_and_lasts_to_the_end():
    chart = chart_of(frozen("pins"))
    (window,) = chart.windows
    assert chart.pinned.endswith(f"H{window.x}V{chart.labels[-1].y}H100")
    assert round(window.x + window.width) == 100
    assert (chart.labels[-1].label, chart.newest.label) == ("1.15.0", "1.16.1")
    assert chart.newest.y < chart.labels[-1].y
    assert len(chart.releases) == 4


def test_one_exposure_over_two_values_is_one_window():
    document = frozen("pins")
    earlier, present = document["pins"][0]["history"]
    earlier["exposures"] = [present["exposures"][0] | {"start": "2026-05-01", "end": "2026-08-01"}]
    (window,) = chart_of(document).windows
    assert (window.exposure.start, window.exposure.end) == (datetime.date(2026, 5, 1), None)


def test_nothing_is_drawn_that_is_not_known():
    assert not chart_of(edit(frozen("pins"), "pins.0.history.1.version", None)).pinned.endswith(
        "00"
    )
    chart = chart_of(edit(frozen("pins"), "pins.0.data_date", "2026-07-01"))
    assert chart.upstream.endswith(f"H{chart.data_ends}")
