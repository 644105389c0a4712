import pytest

from tests.service.harness import install, running


@pytest.fixture
def empty(any_settings):
    """A new installation, embedded and on real servers."""
    with running(any_settings) as service:
        yield service


@pytest.fixture
def shop(any_settings, trained_home, simulation):
    """The trained shop, embedded and on real servers."""
    with running(install(trained_home, simulation, any_settings)) as service:
        yield service


@pytest.fixture
def embedded(settings):
    """A new installation, for what does not depend on the stores."""
    with running(settings) as service:
        yield service


@pytest.fixture
def embedded_shop(settings, trained_home, simulation):
    with running(install(trained_home, simulation, settings)) as service:
        yield service
