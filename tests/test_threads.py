"""Batches that pass through a model side by side."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from conftest import TOY

from cervix_utils.deploy.member import Member
from cervix_utils.deploy.model import Model
from cervix_utils.deploy.threads import through_model
from cervix_utils.training.models import Classifier


@pytest.fixture
def model():
    model = Model.__new__(Model)  # only its networks matter here
    model.device, model.members_by_view = "cpu", [[Member(Classifier(TOY, 2).eval(), heads={})]]
    return model


@pytest.fixture(autouse=True)
def two_cores():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def features(model, images):
    return model.members_by_view[0][0].features(images)


def test_batches_that_are_inside_the_network_together_keep_their_own_features(model):
    batches = torch.randint(0, 256, (6, 4, 3, TOY.size, TOY.size), dtype=torch.uint8)
    expected = [features(model, images) for images in batches]
    both_inside = threading.Barrier(2, timeout=60)

    def meet(*_):
        both_inside.wait()

    model.members_by_view[0][0].classifier.network.norm.register_forward_hook(meet)
    torch.testing.assert_close(list(through_model(features, model, iter(batches))), expected)


def test_a_twin_takes_no_memory_for_weights(model):
    ours, twins = (each.members_by_view[0][0].classifier.network.head for each in (model, model.twin()))
    assert ours is not twins and ours.weight is twins.weight


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_only_a_few_batches_are_read_ahead(model, device):
    model.device, numbers = device, iter(range(100))
    results = through_model(lambda _, number: number, model, numbers)
    assert [next(results), next(results)] == [0, 1]
    results.close()
    assert next(numbers) <= 4


def test_a_failure_reaches_the_caller_and_later_threads_get_all_cores(model):
    with pytest.raises(ZeroDivisionError):
        list(through_model(lambda _, number: 1 / number, model, iter([2, 1, 0, 1])))
    with ThreadPoolExecutor(1) as later:
        assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == 2
