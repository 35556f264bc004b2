import pytest

from strokewise.services.errors import OverloadError
from strokewise.services.rate_limit import ClientRateLimiter


def test_each_of_many_clients_has_its_own_bucket():
    limiter = ClientRateLimiter(0.001)  # a burst of one call
    client_ids = [str(number).encode() for number in range(2_000)]
    for client_id in client_ids:
        limiter.admit_call(client_id)
    for client_id in client_ids:
        with pytest.raises(OverloadError, match="--rate-limit"):
            limiter.admit_call(client_id)
