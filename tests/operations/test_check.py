"""`opsd check`."""

import socket

import pytest

from opsd.times import HOUR
from tests.daemon.rig import NOON, PROFILES, TROPOPAUSE, TW3

ROWS = "TIMESTAMP,TA,RH\n" + "".join(
    f"2025-01-14 {hour:02}:00,{5 + hour / 4},{80 - hour}\n" for hour in range(24)
)


def findings(rig, status=0):
    return {row["subject"]: f"{row['level']}: {row['message']}" for row in rig.json("check", status=status)}


def test_a_sound_site_passes_before_its_first_start_and_is_left_as_it_was(rig):
    rig.deliver()
    found = findings(rig)
    assert {message.partition(":")[0] for message in found.values()} == {"ok"}
    assert found["tropopause agri"] == "ok: the file of 2025-01-15T12:00:00Z covers 100% of the grid"
    assert "would serve this input" in found["tropopause model"]
    assert not list(rig.store.list(""))
    assert not (rig.folder / "state").exists()


def test_it_names_the_kinds_that_no_source_offers(rig):
    rig.configure(PROFILES, bundled_models=False)
    assert "no source offers sw038, " in findings(rig)["profiles"]
    rig.deliver(pipeline="profiles", only="ir105")
    found = findings(rig, status=1)
    assert found["profiles tqprof"] == "error: no source offers it; nothing can be published"
    assert found["profiles cld"] == "warning: no source offers it; products will be degraded"
    assert found["profiles ir105"].startswith("ok")


def test_it_says_how_much_of_the_grid_a_kind_covers(rig):
    rig.configure(PROFILES.replace("east = 128", "east = 140"), bundled_models=False)
    rig.deliver(pipeline="profiles", only="tqprof")
    found = findings(rig)
    level, share = found["profiles tqprof"].split(":")[0], found["profiles tqprof"].split()[-4]
    # The file fills 2 of the 14 degrees, and a margin of up to two more.
    assert level == "warning" and 14 <= int(share.rstrip("%")) <= 30
    assert "opsd train profiles" in found["profiles model"]


def test_a_file_that_is_still_arriving_is_only_a_warning(rig):
    (newest,) = rig.deliver()
    newest.write_bytes(newest.read_bytes()[:5000])
    assert findings(rig, status=1)["tropopause agri"].startswith(f"error: {newest}")
    rig.deliver(NOON - HOUR)
    assert findings(rig)["tropopause agri"].startswith(
        "warning: the file of 2025-01-15T11:00:00Z covers 100%"
    )


@pytest.mark.parametrize(
    ("settings", "subject", "message"),
    [
        ({"tables": ""}, "configuration", "no pipeline"),
        ({"tables": "[tropopause]"}, "tropopause", "has no sources"),
        ({"tables": '[tropopause]\nsources = ["unmounted"]'}, "tropopause source", "cannot list"),
        ({"tables": f'{TROPOPAUSE}references = ["unmounted"]'}, "tropopause references", "cannot list"),
        (
            {"tables": f"{TROPOPAUSE}[training.options.tropopause]\nepoch = 1"},
            "training.options.tropopause",
            "unknown",
        ),
        ({"store": "opsd.toml/store"}, "store", "Not a directory"),
        ({"webhook": "{secret:NOT_SET}"}, "webhook", "NOT_SET is not set"),
        ({"simulated": False}, "tropopause agri", "simulated input is refused"),
    ],
)
def test_it_says_what_to_mend(rig, settings, subject, message):
    rig.configure(**settings, bundled_models=False).deliver()
    finding = findings(rig, status=1)[subject]
    assert finding.startswith("error") and message in finding


def test_it_notices_a_disk_that_is_nearly_full(rig, monkeypatch):
    monkeypatch.setattr("opsd.operations.check.LOW_DISK_BYTES", float("inf"))
    assert "make room" in findings(rig.configure(bundled_models=False), status=1)["state_dir"]


def test_it_notices_a_port_in_use(rig):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        rig.configure(listen=f"127.0.0.1:{taken.getsockname()[1]}", bundled_models=False)
        assert "in use" in findings(rig, status=1)["listen"]


def test_it_notices_a_store_of_another_ledger_and_a_damaged_model(rig):
    rig.run()
    weights = next((rig.folder / "state/models").glob("tropopause-*/*.safetensors"))
    weights.unlink()
    weights.write_bytes(b"rot")
    assert findings(rig, status=1)[f"model {weights.parent.name}"].startswith("error")
    assert "ledger" in findings(rig.configure(state_dir="second"), status=1)["store"]


def test_it_reads_a_station_file(rig):
    rig.configure(TW3, bundled_models=False)
    (rig.inbox / "US-Tw3.csv").write_text(ROWS)
    assert "US-Tw3.csv reads, up to 2025-01-15T07:00:00Z" in findings(rig)["stations/US-Tw3"]
    rig.configure(f'{TW3}[stations.US-Tw3.columns]\nTa = "AirTC_Avg"', bundled_models=False)
    finding = findings(rig, status=None)["stations/US-Tw3"]
    assert not finding.startswith("ok") and "AirTC_Avg" in finding
