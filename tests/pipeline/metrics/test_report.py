from pipeline.data.manifest import Manifest, ManifestRow
from pipeline.metrics.report import Report, data_section
from pipeline.metrics.tables import Table


def test_names_from_files_stay_text(tmp_path):
    manifest = Manifest([ManifestRow("<b>name</b>.png", reason="blurred")])
    table = Table(["a"], [["1"]])
    Report("Title", "", "", table, [data_section(manifest)], sample_data=False).write(tmp_path)
    page = (tmp_path / "index.html").read_text()
    assert "&lt;b&gt;name&lt;/b&gt;.png" in page
    assert "sample data" not in page
