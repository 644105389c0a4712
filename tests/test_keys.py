import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from nextpick.errors import UserError
from nextpick.keys import KEY_FILE, Keys, Role, admin_key
from nextpick.settings import Settings


@pytest.fixture
def configured(monkeypatch, tmp_path):
    def settings(**variables) -> Settings:
        for name, value in {"HOME": tmp_path / "home", **variables}.items():
            monkeypatch.setenv(f"NEXTPICK_{name}", str(value))
        return Settings.from_environment()

    return settings


def test_programs_that_start_together_agree_on_one_private_key(settings):
    with ThreadPoolExecutor(8) as pool:
        (key,) = set(pool.map(admin_key, [settings] * 32))
    assert len(key) >= 32
    assert [path.name for path in settings.home.iterdir()] == [KEY_FILE]
    assert stat.S_IMODE((settings.home / KEY_FILE).stat().st_mode) == 0o600
    assert Keys(settings).role_of(key.encode()) is Role.ADMIN


def test_each_role_may_have_several_keys(configured, tmp_path):
    (tmp_path / "keys").write_text("s1\ns2\n")
    settings = configured(API_KEY="a1, a2,", STOREFRONT_KEY_FILE=tmp_path / "keys")
    roles = [Keys(settings).role_of(key) for key in (b"a1", b"a2", b"s1", b"s2", b"", b"a1, a2")]
    assert roles == [Role.ADMIN] * 2 + [Role.STOREFRONT] * 2 + [Role.ANYONE] * 2
    assert not settings.home.exists()


def test_an_empty_variable_does_not_switch_the_key_off(configured):
    keys = Keys(configured(API_KEY="", STOREFRONT_KEY=""))
    assert keys.role_of(b"") is Role.ANYONE


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"API_KEY": "same", "STOREFRONT_KEY": "same"}, "must differ"),
        ({"API_KEY": "k", "API_KEY_FILE": "keys"}, "both set"),
        ({"API_KEY": "schlüssel"}, "printable ASCII"),
    ],
)
def test_keys_that_would_not_do_their_job_are_refused(configured, variables, message):
    with pytest.raises(UserError, match=message):
        Keys(configured(**variables))


def test_printing_the_settings_shows_no_secret(configured, tmp_path):
    (tmp_path / "url").write_text("postgresql://shop:hunter2@db/shop\n")
    settings = configured(API_KEY="hunter2", DATABASE_URL_FILE=tmp_path / "url")
    assert settings.database_url == "postgresql://shop:hunter2@db/shop"
    assert "hunter2" not in repr(settings)
