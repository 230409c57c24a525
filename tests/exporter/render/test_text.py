from hpc_exporter.render.text import wrapped


def test_an_option_stays_on_one_line_with_its_value():
    assert wrapped("Submit with: -l select=1", 16) == "Submit with:\n-l select=1"
