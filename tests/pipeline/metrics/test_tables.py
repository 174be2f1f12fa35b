import numpy as np

from pipeline.metrics.bootstrap import Estimate
from pipeline.metrics.tables import MetricRow, Table, metric_table


def estimate(value, low, high):
    return Estimate(np.array([value, low, low, high, high]))


ROWS = [
    MetricRow("Clean", {"eer": estimate(0.01234, 0.005, 0.02)}),
    MetricRow("Restored", {"eer": estimate(0.03, 0.02, 0.04), "psnr": estimate(30.126, 29, 31)}),
    MetricRow("Change", {"psnr": estimate(0.5, -0.25, 1)}, signed=True),
]


def test_each_metric_has_its_own_unit_and_rounding_and_a_change_has_a_sign():
    table = metric_table("Probes", ROWS, ["psnr", "eer"])
    assert table.header == ["Probes", "PSNR, dB", "EER, %"]
    assert table.rows == [
        ["Clean", "", "1.23 (0.50 to 2.00)"],
        ["Restored", "30.13 (29.00 to 31.00)", "3.00 (2.00 to 4.00)"],
        ["Change", "+0.50 (-0.25 to +1.00)", ""],
    ]


def test_empty_rows_and_columns_are_left_out():
    table = metric_table("Probes", ROWS, ["lpips", "psnr"])
    assert table.header == ["Probes", "PSNR, dB"]
    assert [row[0] for row in table.rows] == ["Restored", "Change"]


def test_columns_line_up_in_text():
    table = Table(["Split", "Images"], [["validation", "7"], ["test", ""]])
    assert table.as_text().splitlines() == ["Split       Images", "validation  7", "test"]
