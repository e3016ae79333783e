import pytest

from opsd.config import load_config
from opsd.errors import UsageError

PLACE = 'latitude = 28.36\nlongitude = 86.95\nelevation = 4298\nutc_offset = "+08:00"\n'


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "opsd.toml").write_bytes(text.encode())
        return load_config(tmp_path / "opsd.toml")

    return load


def test_the_defaults_keep_everything_on_this_machine_and_delete_nothing(load):
    config = load("[tropopause]")
    assert (config.listen, config.store_location.url) == ("127.0.0.1:9464", "/var/lib/opsd/store")
    assert (config.simulated, config.retention.scene_days, config.retention.product_days) == (
        False,
        None,
        None,
    )


def test_a_file_saved_on_windows_is_read_and_its_paths_start_at_its_folder(load, tmp_path):
    config = load('\ufeffstate_dir = "state"\r\n[profiles]\r\nsources = ["in", "s3://bucket/in"]\r\n')
    assert config.state_dir == tmp_path / "state"
    assert [source.url for source in config.settings("profiles").sources] == [
        str(tmp_path / "in"),
        "s3://bucket/in",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pol_seconds = 3", "pol_seconds: unknown key"),
        ("[tropopause]\nsource = []", "tropopause.source: unknown key"),
        ("poll_seconds = ", "not valid TOML"),
        ("poll_seconds = nan", "poll_seconds"),
        ('listen = "127.0.0.1:99999"', "listen"),
        ('store = "https://example.org"', "endpoint_url"),
        ("[stations.A]\nlatitude = 1\nlongitude = 1\nelevation = 1", "either utc_offset or timezone"),
        (f'[stations."../up"]\n{PLACE}', "name"),
        (f'[stations."a/b"]\n{PLACE}', "name"),
        (f'[stations.".."]\n{PLACE}', "name"),
    ],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(UsageError, match=message):
        load(text)


@pytest.mark.parametrize("url", ["s3://id:hunter2@bucket/in", "https://example.org/get?authKey=hunter2"])
def test_a_credential_in_the_file_is_refused_and_not_repeated(load, url):
    with pytest.raises(UsageError, match="must not hold") as refusal:
        load(f'[profiles]\nsources = ["{url}"]')
    assert "hunter2" not in str(refusal.value)
