from contextlib import closing

import pytest

from strokewise.services.store.database import Database
from strokewise.services.store.migrate import migrate_database
from tests.servers import DATABASE_KINDS


@pytest.fixture(scope="package")
def gateway(start_gateway):
    with start_gateway() as gateway:
        yield gateway


@pytest.fixture(scope="session")
def assert_same_answers():
    """Returns a function that compares two lists of answers. Near ties may be in either order."""

    def assert_answers_match(answers, expected_answers):
        for answer, expected_answer in zip(answers, expected_answers, strict=True):
            scores = [score for _, score in answer]
            assert scores == sorted(scores, reverse=True)
            assert len(answer) == len(expected_answer)
            expected_scores, min_score = dict(expected_answer), expected_answer[-1].score
            assert all(
                abs(score - expected_scores.get(label, min_score)) < 1e-3 for label, score in answer
            )
            assert (answer.accepted, answer.model) == (
                expected_answer.accepted,
                expected_answer.model,
            )
            assert answer.target_score == pytest.approx(expected_answer.target_score, abs=1e-3)

    return assert_answers_match


@pytest.fixture(params=DATABASE_KINDS)
def empty_database(request, create_database, tmp_path):
    with closing(Database(create_database(request.param), tmp_path)) as database:
        yield database


@pytest.fixture
def database(empty_database):
    migrate_database(empty_database)
    return empty_database
