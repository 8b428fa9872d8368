import pytest

from fumehood.backends import registry
from tests.backends.conformance import Conformance
from tests.backends.hosted.stand_ins import SERVICES, stand_in


@pytest.fixture(scope="module", params=SERVICES)
def backend(request):
    with stand_in(request.param) as service, registry.load(request.param) as loaded:
        yield loaded
        assert not service.machines


class TestOnStandIn(Conformance):
    pass
