import pytest

from nextpick.live import follower
from tests.service.harness import install, running


@pytest.fixture
def patient(monkeypatch):
    """A busy test machine is not to be taken for a store that is down."""
    monkeypatch.setattr(follower, "PATIENCE", 20)


@pytest.fixture
def empty(any_settings, patient):
    """A new installation, embedded and on real servers."""
    with running(any_settings) as service:
        yield service


@pytest.fixture
def shop(any_settings, trained_home, simulation, patient):
    """The trained shop, embedded and on real servers."""
    with running(install(trained_home, simulation, any_settings)) as service:
        yield service


@pytest.fixture
def embedded(settings, patient):
    """A new installation, for what does not depend on the stores."""
    with running(settings) as service:
        yield service


@pytest.fixture
def embedded_shop(settings, trained_home, simulation, patient):
    with running(install(trained_home, simulation, settings)) as service:
        yield service
