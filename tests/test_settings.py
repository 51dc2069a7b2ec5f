"""Settings as people write them."""

import pytest

from moorage_server.errors import InvalidArgument
from moorage_server.settings import load_settings

TOML = 'budget_cpu = 3\nbudget_memory_mb = 300\nidle_seconds = 30\n[templates.py]\nenv = { WHO = "Zoë" }\n'


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("MOORAGE_HOME", str(tmp_path))
    return tmp_path / "config.toml"


def test_a_flag_beats_a_variable_which_beats_the_file(config, monkeypatch):
    config.write_text(TOML)
    monkeypatch.setenv("MOORAGE_BUDGET_CPU", "4")
    monkeypatch.setenv("MOORAGE_BUDGET_MEMORY_MB", "400")
    settings = load_settings({"budget_cpu": "5", "idle_seconds": None, "mirror_exclude": ".git, build"})
    assert (settings.budget_cpu, settings.budget_memory_mb, settings.idle_seconds) == (5, 400, 30)
    assert settings.mirror_exclude == [".git", "build"]
    assert settings.store == f"file://{config.parent}/store"


def test_a_file_saved_on_windows_reads_the_same(config):
    config.write_text(TOML)
    clean = load_settings()
    config.write_text(TOML, encoding="utf-8-sig", newline="\r\n")
    assert load_settings() == clean
    assert clean.templates["py"].env == {"WHO": "Zoë"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TOML.encode("utf-16"), "not UTF-8"),
        (b"budget_cpu = ", "not valid TOML"),
        (b"budget-cpu = 1", "did you mean budget_cpu"),
        (b"budget_cpu = -1", "setting budget_cpu"),
        (b'listen = "7300"', "setting listen"),
        (b'[upstreams.a]\nurl = "x"\ncredential = "hunter2"', "setting upstreams.a.url"),
    ],
)
def test_a_bad_setting_is_named_without_its_value(config, content, message):
    config.write_bytes(content)
    with pytest.raises(InvalidArgument, match=message) as refusal:
        load_settings()
    assert "hunter2" not in refusal.value.message
