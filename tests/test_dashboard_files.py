"""The dashboards' JSON is what their script writes."""

from dashboards import generate


def test_the_json_is_current():
    on_disk = {path: path.read_text() for path in generate.FOLDER.iterdir()}
    assert on_disk == generate.files(), "run: python -m dashboards.generate"
