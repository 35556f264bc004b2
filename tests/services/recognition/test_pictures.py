"""Pictures and photo search over gRPC, on both backends."""

import io

import grpc
import pytest
from PIL import Image

from strokewise import InputError, PhotoIndex, Picture, Recognizer, ServiceError, read_sketches
from strokewise.services.codec import decode_answer, encode_sketch
from strokewise.v1 import recognition_pb2 as pb
from tests.commands import run_cli
from tests.servers import wait_until

TRITON_OPTIONS = pytest.param(["--triton=local"], marks=pytest.mark.triton_server)


@pytest.fixture(scope="module", params=[[], TRITON_OPTIONS], ids=["embedded", "triton"])
def picture_gateway(request, start_gateway, picture_model, photo_index):
    with start_gateway("--model", picture_model, "--index", photo_index, *request.param) as gateway:
        yield gateway


def test_client_matches_the_recognizer(
    picture_gateway, picture_model, pictures, drawings, assert_same_answers
):
    local = Recognizer.load(pictures=picture_model)
    mixed = [drawings[0], *list(read_sketches(pictures))[::9], drawings[1]]
    assert_same_answers(picture_gateway.client.classify_many(mixed), local.classify_many(mixed))
    choices = {"exclude": ["down"], "target": "down"}
    assert_same_answers(
        [picture_gateway.client.classify(mixed[1], **choices)],
        [local.classify(mixed[1], **choices)],
    )
    assert picture_gateway.client.picture_labels == local.picture_labels


def test_untraced_image_files_are_accepted(picture_gateway, pictures, blank_picture):
    files = [(pictures / "ring" / "1.png").read_bytes(), blank_picture.read_bytes(), b"?"]
    messages = [pb.Picture(content=file) for file in files]
    messages.append(pb.Picture(content=files[0], traced=True))
    valid_result, *invalid_results = picture_gateway.stub.BatchClassify(
        pb.BatchClassifyRequest(pictures=messages)
    ).results
    assert decode_answer(valid_result.answer) == picture_gateway.client.classify(Picture(files[0]))
    for result, reason in zip(
        invalid_results, ("blank", "not a PNG", "leave `traced` false"), strict=True
    ):
        assert reason in result.error


def test_invalid_requests_are_rejected(picture_gateway, drawings):
    sketch, picture = encode_sketch(drawings[0]), pb.Picture()
    for method_name, request, reason in (
        ("Classify", pb.ClassifyRequest(sketch=sketch, picture=picture), "set only one"),
        ("BatchClassify", pb.BatchClassifyRequest(pictures=[picture] * 65), "limit of 64"),
        ("SearchPhotos", pb.SearchPhotosRequest(sketch=sketch, top_k=101), "limit of 100"),
    ):
        with pytest.raises(grpc.RpcError, match=f"(?s)INVALID_ARGUMENT.*{reason}"):
            getattr(picture_gateway.stub, method_name)(request)


def test_search_matches_local_with_relative_paths(
    picture_gateway, photo_index, picture_model, pictures
):
    query = Picture(pictures / "up" / "2.png")
    local = PhotoIndex.load(photo_index, picture_model).search(query, absolute_paths=False)
    matches = picture_gateway.client.search(query, thumbnails=True)
    assert [match.path for match in matches] == [match.path for match in local]
    assert matches[0].distance == pytest.approx(local[0].distance, abs=1e-4)
    assert Image.open(io.BytesIO(matches[0].thumbnail)).size == (200, 200)
    assert (
        f"  {matches[0].path}\n"
        in run_cli("search", query.source, "--server", picture_gateway.address).stdout
    )
    with pytest.raises(InputError, match="at least 1"):
        picture_gateway.client.search(query, 0)


def test_search_without_an_index_names_the_option(gateway, drawings):
    with pytest.raises(ServiceError, match="--index"):
        gateway.client.search(drawings[0])


@pytest.mark.triton_server
def test_pictures_run_in_triton_and_recover_from_a_crash(start_gateway, picture_model, pictures):
    def try_classify():
        try:
            return gateway.client.classify(Picture(pictures / "ring" / "0.png"))[0].label
        except ServiceError:
            return None

    with start_gateway("--picture-model", picture_model, "--triton=local") as gateway:
        assert try_classify() == "ring"
        (backend_process,) = (
            process
            for process in gateway.list_processes()
            if "strokewise_picture" in " ".join(process.cmdline())
        )
        backend_process.kill()
        assert wait_until(try_classify) == "ring"
    assert "restarting the Triton server" in gateway.log_path.read_text()
